//! Taking over the marks of a roll whose journal is lost.
//!
//! Each mark is also recorded where it is made, in an annotation on the Node or a tag on the group. So the next roll
//! finds it, enters it in its own ledger, and then keeps or removes it like one of its own.

use crate::roll::action::Call;
use crate::roll::decide::engine::Context;
use crate::roll::event::Event;
use crate::roll::fleet::{Group, GroupMarks};
use crate::roll::ids::GroupName;
use crate::roll::state::Ledger;

/// The events that adopt the marks, on a group and its nodes, that this journal never made.
pub fn foreign_marks(cx: &Context<'_>, name: &GroupName) -> Vec<Event> {
    let ledger = &cx.roll.ledger;
    // While Kubernetes is away the roll has no Lease, and the marks could be those of a roll that is still running.
    let (Ok(health), Ok(group)) = (cx.health(), cx.group(name)) else { return Vec::new() };
    let marks = Some(foreign_tags(ledger, group)).filter(|marks| *marks != GroupMarks::default());
    let on_group = marks.map(|marks| Event::GroupMarksInherited { group: name.clone(), marks });
    let on_nodes =
        group.instances.live().filter(|instance| !ledger.nodes.contains_key(&instance.id)).filter_map(|instance| {
            let id = &instance.id;
            let node = health.host(id).map(|host| host.node).filter(|node| !node.marks.ours.is_empty())?;
            // A mark that this roll has removed may still show in a lagging cache.
            let is_known = ledger.attempt(&Call::Marks(id.clone())).is_some();
            let is_going = ledger.succeeded(&Call::Terminate(id.clone())) || cx.roll.is_gone(id);
            (!is_known && !is_going).then(|| Event::NodeMarksInherited {
                instance: id.clone(),
                node: node.reference(),
                marks: node.marks.ours.clone(),
            })
        });
    on_group.into_iter().chain(on_nodes).collect()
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
