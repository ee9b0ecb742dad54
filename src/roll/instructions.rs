//! What a person says with one command, apart from settings: why, and what is to be done with single nodes.

use std::collections::BTreeSet;

use super::ids::InstanceId;
use super::settings::settings;
use super::settings::syntax::{names, remark, switch, text};
use super::state::{Roll, Update};
use super::text::{nearest, quoted};

settings! {
    /// No roll keeps these as it keeps its settings, and no settings file holds them.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Why {
        /// Why you do this, for the history
        reason: Option<String> = None => optional("reason", remark()).open_to_http();
    }
}

settings! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Override {
        /// Go ahead although the cluster is frozen. The history records that
        overrides_freeze: bool = false => one("override-freeze", switch()).open_to_http();
    }
}

settings! {
    /// What the sender of a request was looking at. If that is no longer so, the request is refused.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Seen {
        /// The id of the cluster's latest roll, or "" if it has had none
        roll: Option<String> = None => optional("roll", text("ID")).open_to_http();
        /// The `targets` of the plan that is to be rolled
        targets: Option<String> = None => optional("targets", text("DIGEST")).open_to_http();
    }
}

settings! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Exceptions {
        /// Put this node back, and let the roll end without it
        skip: BTreeSet<InstanceId> = BTreeSet::new() => list("skip", names("NODE")).open_to_http();
        /// Terminate this node, and no other, with the pods that do not leave it
        force_drain: BTreeSet<InstanceId> = BTreeSet::new() => list("force-drain", names("NODE")).open_to_http();
    }
}

impl Exceptions {
    /// The same with instance ids for node names, if each is one that the roll has yet to terminate.
    pub fn resolved(&self, roll: &Roll) -> Result<Self, String> {
        let resolve = |names: &BTreeSet<InstanceId>| names.iter().map(|name| unterminated(roll, name)).collect();
        let (skip, force_drain): (Result<BTreeSet<_>, _>, Result<BTreeSet<_>, _>) =
            (resolve(&self.skip), resolve(&self.force_drain));
        let resolved = Self { skip: skip?, force_drain: force_drain? };
        match resolved.skip.intersection(&resolved.force_drain).next() {
            Some(both) => Err(format!("{} is both to be skipped and forced; choose one", roll.names.name(both))),
            None => Ok(resolved),
        }
    }
}

fn unterminated(roll: &Roll, name: &InstanceId) -> Result<InstanceId, String> {
    let updates = || roll.names.instances_named(name).chain([name]).filter_map(|id| roll.updates.get(id));
    let is_there = |update: &&Update| update.ending().is_none() && !roll.is_terminated(&update.instance);
    // A repeated command names a node that the first one has skipped.
    if let Some(update) = updates().find(is_there).or_else(|| updates().find(|update| update.is_skipped)) {
        return Ok(update.instance.clone());
    } else if updates().next().is_some() {
        return Err(format!("it is too late for {name}: the roll has finished with it. Leave it out of the command"));
    }
    if let Some(old) = roll.names.instances_named(name).chain([name]).find_map(|id| roll.open_claim(id)) {
        return Err(format!("{name} is the replacement of {}; name that node instead", roll.names.name(&old.instance)));
    }
    // A guess at a node to terminate is offered only for what looks like a slip of the finger.
    let open = roll.updates.values().filter(is_there).map(|update| roll.names.name(&update.instance));
    let near =
        nearest(name, open).filter(|near| near.starts_with(&**name) || strsim::damerau_levenshtein(name, near) <= 2);
    let hint = near.map(|near| format!("; the nearest is {}", quoted(near))).unwrap_or_default();
    Err(format!("roll {} does not replace a node \"{name}\"{hint}. `noderoll status --all` lists its nodes", roll.id))
}
