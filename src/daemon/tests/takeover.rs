//! The evidence on which the daemon takes over a running roll.

use std::cell::Cell;

use crate::daemon::takeover::{OtherRunner, other_runner};
use crate::ports::{Holder, Lease};
use crate::roll::actor::Actor;
use crate::roll::admit::Resumption;
use crate::roll::event::Event;
use crate::roll::state::Roll;
use crate::roll::strategy::Strategy;
use crate::sim::tests::sample_journal;

#[derive(Clone, Copy, Debug)]
enum Seen {
    Unreadable,
    Absent,
    Still,
    Renewed,
    /// Left by this daemon, when the other runner took the journal from it.
    Own,
}

fn look(roll: &Roll, seen: Seen) -> Option<OtherRunner> {
    let version = Cell::new(0);
    let lease = |runner: &str, step| {
        let holder = Holder { roll: roll.id.clone(), runner: runner.to_owned() };
        Ok(Some(Lease { holder, version: version.replace(version.get() + step).to_string() }))
    };
    let read = async || match seen {
        Seen::Unreadable => Err("no route".to_owned()),
        Seen::Absent => Ok(None),
        Seen::Still => lease("other", 0),
        Seen::Renewed => lease("other", 1),
        Seen::Own => lease("me", 0),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(other_runner(roll, "me", read))
}

#[test]
fn a_roll_is_taken_over_only_on_evidence_that_its_runner_is_gone() {
    use OtherRunner::{Alive, CloudOnly, LeaseUnreadable, NoLease};
    let started = Roll::replay(&sample_journal()[..1]).unwrap().unwrap();
    let (ann, name) = (Actor::from("ann"), || "ann".to_owned());
    for (by, cloud_only, seen, expected) in [
        (&ann, false, Seen::Renewed, Some(Alive("other".into()))),
        (&ann, false, Seen::Still, None),
        (&ann, false, Seen::Absent, Some(NoLease(name()))),
        (&ann, false, Seen::Own, Some(NoLease(name()))),
        (&ann, false, Seen::Unreadable, Some(LeaseUnreadable("no route".into()))),
        (&ann, true, Seen::Still, Some(CloudOnly(name()))),
        (&ann, true, Seen::Absent, Some(CloudOnly(name()))),
        (&Actor::Daemon, false, Seen::Renewed, Some(Alive("other".into()))),
        (&Actor::Daemon, false, Seen::Absent, None),
        (&Actor::Daemon, false, Seen::Unreadable, Some(LeaseUnreadable("no route".into()))),
        (&Actor::Daemon, true, Seen::Unreadable, None),
    ] {
        let (mut roll, strategy) = (started.clone(), Strategy { cloud_only, ..Strategy::default() });
        roll.apply(&Resumption::by(by.clone()).event(&roll, &Default::default(), strategy), roll.started).unwrap();
        assert_eq!(look(&roll, seen), expected, "{by}, cloudonly {cloud_only}, {seen:?}");
        if let Some(unsure) = expected.filter(|other| !matches!(other, Alive(_))) {
            assert!(unsure.to_string().contains("`noderoll resume`"), "{unsure}");
        }
        roll.apply(&Event::Interrupted, roll.started).unwrap();
        assert_eq!(look(&roll, seen), None, "{by} recorded its stop");
    }
}
