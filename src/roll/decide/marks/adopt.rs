//! Taking over the marks of a roll whose journal is lost.
//!
//! Each mark is also recorded where it is made, in an annotation on the Node or a tag on the group. So the next roll
//! finds it, enters it in its own ledger, and then keeps or removes it like one of its own.

use std::collections::BTreeSet;

use crate::roll::action::Call;
use crate::roll::cluster::Node;
use crate::roll::decide::engine::Context;
use crate::roll::event::Event;
use crate::roll::fleet::{Group, GroupMarks};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::marks::Mark;
use crate::roll::state::Ledger;

/// The events that adopt the marks, on a group and its nodes, that this journal never made.
pub fn foreign_marks(cx: &Context<'_>, name: &GroupName) -> Vec<Event> {
    let ledger = &cx.roll.ledger;
    // While Kubernetes is away the roll has no Lease, and the marks could be those of a roll that is still running.
    let (Ok(health), Ok(group)) = (cx.health(), cx.group(name)) else { return Vec::new() };
    let marks = Some(foreign_tags(ledger, group)).filter(|marks| *marks != GroupMarks::default());
    let on_group = marks.map(|marks| Event::GroupMarksInherited { group: name.clone(), marks });
    let on_nodes = group.instances.live().filter_map(|instance| {
        let (id, node) = (&instance.id, health.host(&instance.id)?.node);
        let marks = with_foreign_marks(cx, id, node)?;
        Some(Event::NodeMarksInherited { instance: id.clone(), node: node.reference(), marks })
    });
    on_group.into_iter().chain(on_nodes).collect()
}

/// All the marks that the node may have, if it shows one that the ledger lacks.
fn with_foreign_marks(cx: &Context<'_>, id: &InstanceId, node: &Node) -> Option<BTreeSet<Mark>> {
    let ledger = &cx.roll.ledger;
    if node.marks.ours.iter().all(|mark| ledger.may_have_marked(id, *mark)) {
        return None;
    }
    // A mark that this process has removed may still show in a lagging cache. Before it started, though, another roll
    // may have marked the node again.
    let is_known = ledger.attempt(&Call::Marks(id.clone())).is_some_and(|last| last.at >= cx.watching_since());
    let is_going = ledger.succeeded(&Call::Terminate(id.clone())) || cx.roll.is_gone(id);
    let held = ledger.nodes.get(id).into_iter().flat_map(|marked| &marked.intended);
    (!is_known && !is_going).then(|| held.chain(&node.marks.ours).copied().collect())
}

/// The group's tags, less those that the ledger holds or has made a call about.
fn foreign_tags(ledger: &Ledger, group: &Group) -> GroupMarks {
    let (name, none) = (&group.name, GroupMarks::default());
    let (held, mut marks) = (ledger.groups.get(name).unwrap_or(&none), group.marks.clone());
    let is_untouched = |call| ledger.attempt(&call).is_none();
    marks
        .suspended
        .retain(|process| !held.suspended.contains(process) && is_untouched(Call::Process(name.clone(), *process)));
    marks.grown.retain(|id, _| !held.grown.contains_key(id) && is_untouched(Call::ForgetGrowth(id.clone())));
    marks.raised_max = marks.raised_max.filter(|_| held.raised_max.is_none() && is_untouched(Call::Max(name.clone())));
    marks.barrier = marks.barrier.filter(|_| held.barrier.is_none() && is_untouched(Call::Barrier(name.clone())));
    marks
}
