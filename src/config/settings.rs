//! Layers of settings, and which of them wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::document::{self, Entry};
use super::flags::{AccessFlags, Flags, RuleFlags, StrategyFlags};
use super::{SettingsError, file, kops, upgrade_manager};
use crate::roll::event::Access;
use crate::roll::fleet::Role;
use crate::roll::hooks::{Hook, Script};
use crate::roll::ids::GroupName;
use crate::roll::preflight::Check;
use crate::roll::selection::Selection;
use crate::roll::strategy::{Rules, Strategy};
use crate::roll::time::Timestamp;

/// From the weakest: the files' settings for every group, their settings for one group, and the flags.
#[derive(Clone, Default)]
pub struct Settings {
    pub flags: Flags,
    pub(super) files: Vec<Flags>,
    pub(super) groups: Vec<(String, RuleFlags)>,
    /// The groups that RollingUpgrade manifests name.
    pub(super) upgraded: BTreeSet<GroupName>,
    pub(super) refreshed: BTreeMap<GroupName, Option<Timestamp>>,
    /// kOps's `drainAndTerminate`, for the cluster and for single groups.
    pub(super) terminates: (Option<bool>, BTreeMap<String, bool>),
    /// What a file says that has no effect.
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn new(flags: Flags) -> Self {
        Self { flags, ..Self::default() }
    }

    /// Each file wins over those added before it.
    pub fn add_file(&mut self, cluster: &str, name: &str, bytes: &[u8]) -> Result<(), SettingsError> {
        let documents = document::parse(name, bytes)?;
        let mut for_others = Vec::new();
        let mut added = 0;
        for document in documents.iter().map(|document| Entry::root(name, document)) {
            let is_list =
                document.get("kind")?.and_then(|kind| kind.text().ok()).is_some_and(|kind| kind.ends_with("List"));
            let items = if is_list {
                document.get("items")?.map(|items| items.items()).unwrap_or_default()
            } else {
                vec![document]
            };
            for item in items {
                match self.add_document(cluster, &item, Path::new(name).parent())? {
                    Some(other) => for_others.push(other),
                    None => added += 1,
                }
            }
        }
        match for_others.first() {
            // A `kubectl get` that failed or found nothing must not select the whole cluster.
            None if added == 0 => {
                Err(SettingsError(format!("{name} holds no settings and no manifest; to mean none, write {{}}")))
            }
            Some(other) if added == 0 => {
                Err(SettingsError(format!("{name} is for the cluster {other}, not {cluster}")))
            }
            _ => Ok(()),
        }
    }

    /// Returns the cluster that the document is for, if that is another.
    fn add_document(
        &mut self,
        cluster: &str,
        document: &Entry<'_>,
        folder: Option<&Path>,
    ) -> Result<Option<String>, SettingsError> {
        let Some(kind) = document.get("kind")? else { return file::add(self, document, folder, &[]).map(|()| None) };
        let version = document.get("apiVersion")?.map(|version| version.text()).transpose()?.unwrap_or_default();
        match (kind.text()?, version.split(['/', '.']).next().unwrap_or_default()) {
            ("Cluster" | "InstanceGroup", "kops") => kops::add(self, cluster, document),
            ("SSHCredential" | "Keyset", "kops") => Ok(None),
            ("RollingUpgrade", "upgrademgr") => upgrade_manager::add(self, document).map(|()| None),
            (other, _) => Err(kind.error(format!(
                "noderoll cannot read a {other} of \"{version}\"; it reads kOps's Cluster and InstanceGroup, \
                 upgrade-manager's RollingUpgrade, and its own settings, which have no kind"
            ))),
        }
    }

    /// For a request that brings its own selection.
    pub fn without_selection(mut self) -> Self {
        self.files.iter_mut().for_each(|file| file.selection = Default::default());
        self
    }

    /// The strongest layer that has it.
    fn find<'a, T>(&'a self, setting: impl Fn(&'a Flags) -> Option<T>) -> Option<T> {
        self.files.iter().chain([&self.flags]).rev().find_map(setting)
    }

    pub fn selection(&self) -> Selection {
        // An empty name, as from an unset shell variable, is kept: it must match nothing, not everything.
        fn names<T: for<'a> From<&'a str> + Ord>(given: &[String]) -> BTreeSet<T> {
            given.iter().map(|name| name.trim().into()).collect()
        }
        let names_groups =
            |flags: &Flags| !flags.selection.instance_group.is_empty() || !flags.selection.asg.is_empty();
        let named = self.find(|flags| names_groups(flags).then_some(&flags.selection));
        let upgraded = self.upgraded.iter().filter(|_| !names_groups(&self.flags)).cloned();
        let roles = self.find(|flags| Some(&flags.selection.instance_group_roles).filter(|roles| !roles.is_empty()));
        let instances = self.find(|flags| Some(&flags.selection.instance).filter(|ids| !ids.is_empty()));
        let (by_default, groups) = &self.terminates;
        let that_say = |wanted| groups.iter().filter(move |(_, own)| **own == wanted).map(|(name, _)| name.clone());
        Selection {
            instance_groups: named.map(|named| names(&named.instance_group)).unwrap_or_default(),
            asgs: named.map(|named| names::<GroupName>(&named.asg)).into_iter().flatten().chain(upgraded).collect(),
            roles: roles.into_iter().flatten().copied().collect(),
            instances: instances.map(|ids| names(ids)).unwrap_or_default(),
            force: self.find(|flags| flags.selection.force).unwrap_or(false),
            max_age: self.find(|flags| flags.selection.max_age),
            refreshed: self.refreshed.clone(),
            excluded: that_say(false).collect(),
            only_terminates: (*by_default == Some(false)).then(|| that_say(true).collect()),
        }
    }

    /// `base`, with whatever these settings say instead.
    pub fn strategy(&self, base: &Strategy) -> Result<Strategy, SettingsError> {
        let mut strategy = base.clone();
        self.files.iter().for_each(|file| file.strategy.apply(&mut strategy));
        for (name, rules) in &self.groups {
            rules.apply(strategy.groups.entry(name.clone()).or_insert_with(|| strategy.rules.clone()));
        }
        self.flags.strategy.apply(&mut strategy);
        let common = strategy.rules.clone();
        strategy.groups.retain(|_, rules| *rules != common);
        let stuck =
            strategy.groups.iter().find(|(_, rules)| !rules.allows_progress()).map(|(name, _)| format!(" for {name}"));
        match (!common.allows_progress()).then(String::new).or(stuck) {
            None => Ok(strategy),
            Some(whose) => Err(SettingsError(format!(
                "--max-surge and --max-unavailable are both zero{whose}, so no worker could ever be replaced; raise one of them"
            ))),
        }
    }

    pub fn ignored_checks(&self) -> BTreeSet<Check> {
        let given = self.find(|flags| Some(&flags.ignore_preflight).filter(|checks| !checks.is_empty()));
        given.into_iter().flatten().flatten().copied().collect()
    }

    pub fn access(&self) -> AccessFlags {
        AccessFlags {
            region: self.find(|flags| flags.access.region.clone()),
            profile: self.find(|flags| flags.access.profile.clone()),
            role_arn: self.find(|flags| flags.access.role_arn.clone()),
            kubeconfig: self.find(|flags| flags.access.kubeconfig.clone()),
            context: self.find(|flags| flags.access.context.clone()),
            api_server: self.find(|flags| flags.access.api_server.clone()),
        }
    }
}

fn set<T>(slot: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *slot = value;
    }
}

/// An empty command takes away the one that a weaker layer set.
fn script(text: &str) -> Option<Script> {
    (!text.trim().is_empty()).then(|| Script::new(text))
}

impl StrategyFlags {
    pub fn apply(&self, strategy: &mut Strategy) {
        set(&mut strategy.parallel_groups, self.parallel_groups);
        set(&mut strategy.max_total_surge, self.max_total_surge.map(Some));
        set(&mut strategy.max_total_unavailable, self.max_total_unavailable.map(Some));
        set(&mut strategy.settle, self.settle);
        set(&mut strategy.stay_valid, self.stay_valid);
        set(&mut strategy.validation_timeout, self.validation_timeout);
        set(&mut strategy.validation_command, self.validation_command.as_deref().map(script));
        set(&mut strategy.hook_timeout, self.hook_timeout);
        set(&mut strategy.on_target_change, self.on_target_change);
        set(
            &mut strategy.pause_after,
            self.pause_after.as_ref().map(|points| points.iter().flatten().copied().collect()),
        );
        let named = |names: &Vec<String>| names.iter().filter(|name| !name.is_empty()).cloned().collect();
        set(&mut strategy.ignored_balancers, self.ignore_load_balancer.as_ref().map(named));
        set(&mut strategy.cloud_only, self.cloudonly);
        strategy.groups.values_mut().chain([&mut strategy.rules]).for_each(|rules| self.rules.apply(rules));
    }
}

impl RuleFlags {
    fn apply(&self, rules: &mut Rules) {
        set(&mut rules.max_surge, self.max_surge);
        set(&mut rules.max_unavailable, self.max_unavailable.map(Some));
        set(&mut rules.surge_by, self.surge_by);
        set(&mut rules.drain_timeout, self.drain_timeout);
        set(&mut rules.on_drain_timeout, self.on_drain_timeout);
        set(&mut rules.post_drain_delay, self.post_drain_delay);
        let intervals = [self.bastion_interval, self.control_plane_interval, self.node_interval, self.node_interval];
        rules.intervals.extend(Role::ALL.into_iter().zip(intervals).filter_map(|(role, span)| Some((role, span?))));
        rules.intervals.retain(|_, span| !span.is_zero());
        set(
            &mut rules.readiness_gates,
            self.readiness_gate.as_ref().map(|gates| gates.iter().flatten().cloned().collect()),
        );
        let hooks = [
            (Hook::BeforeDrain, &self.before_drain),
            (Hook::AfterDrain, &self.after_drain),
            (Hook::BeforeTerminate, &self.before_terminate),
            (Hook::AfterTerminate, &self.after_terminate),
        ];
        for (hook, text) in hooks.into_iter().filter_map(|(hook, text)| Some((hook, text.as_ref()?))) {
            rules.hooks.remove(&hook);
            rules.hooks.extend(script(text).map(|script| (hook, script)));
        }
    }
}

impl AccessFlags {
    /// These, and for what they leave out, what a roll `remembers`.
    pub fn or(&self, remembers: &Access) -> Access {
        let absolute = |path: &Path| std::path::absolute(path).ok()?.to_str().map(str::to_owned);
        Access {
            region: self.region.clone().or(remembers.region.clone()),
            profile: self.profile.clone().or(remembers.profile.clone()),
            role_arn: self.role_arn.clone().or(remembers.role_arn.clone()),
            kubeconfig: self.kubeconfig.as_deref().and_then(absolute).or(remembers.kubeconfig.clone()),
            context: self.context.clone().or(remembers.context.clone()),
            api_server: self.api_server.clone().or(remembers.api_server.clone()),
        }
    }
}
