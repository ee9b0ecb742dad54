//! The referee's checks, and how often each was made or waived. A check that is always waived guards nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use strum::IntoEnumIterator;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
pub enum Check {
    #[strum(to_string = "rule 1: earlier roles are rolled")]
    RolesInOrder,
    #[strum(to_string = "rule 1: earlier roles are whole")]
    EarlierRolesWhole,
    #[strum(to_string = "rule 2: one member is down at most")]
    Quorum,
    #[strum(to_string = "rule 2: the member before is gone")]
    MemberGone,
    #[strum(to_string = "rule 2: its replacement has settled")]
    MemberSettled,
    #[strum(to_string = "rule 2: members do not surge")]
    MembersDoNotSurge,
    #[strum(to_string = "rule 3: the group is selected")]
    Selected,
    #[strum(to_string = "rule 3: the instance is stale")]
    Stale,
    #[strum(to_string = "rule 5: the attempt is in the journal")]
    Journaled,
    #[strum(to_string = "rule 5: an acknowledged call is not repeated")]
    AcknowledgedOnce,
    #[strum(to_string = "rule 5: a decrement is not repeated")]
    DecrementedOnce,
    #[strum(to_string = "rule 5: nothing is disrupted after a pause")]
    NotPaused,
    #[strum(to_string = "rule 6: max-unavailable")]
    Unavailable,
    #[strum(to_string = "rule 6: max-surge")]
    Surge,
    #[strum(to_string = "rule 6: max-draining")]
    Draining,
    #[strum(to_string = "rule 6: Standby costs a load balancer no more than max-draining")]
    StandbyTargets,
    #[strum(to_string = "rule 6: a surge's replacement has joined")]
    ReplacementJoined,
    #[strum(to_string = "rule 7: one canary")]
    Canary,
    #[strum(to_string = "rule 8: the pod may be evicted")]
    Evictable,
    #[strum(to_string = "rule 8: the node is out of its load balancer")]
    OutOfBalancer,
    #[strum(to_string = "rule 8: the node is drained")]
    Drained,
    #[strum(to_string = "rule 8: its volumes are detached")]
    Detached,
    #[strum(to_string = "rule 8: a process that would undo the step is suspended")]
    Suspended,
    #[strum(to_string = "rule 9: a healthy target remains")]
    KeepsTarget,
    #[strum(to_string = "rule 9: the group picks no victim")]
    NoVictim,
    #[strum(to_string = "rule 9: a size moves by one step")]
    OneStep,
    #[strum(to_string = "rule 9: only what was added is taken back")]
    OnlySurplus,
    #[strum(to_string = "rule 9: desired capacity ends as others left it")]
    FinalDesired,
    #[strum(to_string = "rule 9: the maximum size ends as it began")]
    FinalMax,
    #[strum(to_string = "rule 10: no mark is left")]
    NoMarks,
    #[strum(to_string = "rule 10: every instance ends in service")]
    InService,
    #[strum(to_string = "rule 10: a completed roll leaves only new, healthy instances")]
    Rolled,
    #[strum(to_string = "rule 12: a pod is evicted a few times at most")]
    EvictionsEnd,
    #[strum(to_string = "rule 8: critical pods go last")]
    CriticalLast,
    #[strum(to_string = "rule 14: a workload without a budget is paced")]
    Paced,
    #[strum(to_string = "rule 14: a lone pod gets its successor first")]
    NoGap,
    #[strum(to_string = "rule 14: what was moved serves at the end")]
    ServesAtEnd,
    #[strum(to_string = "rule 14: only a workload's own fault ends the wait for it")]
    LetGo,
    #[strum(to_string = "rule 15: the old node stays until its pods have soaked")]
    Soaked,
    #[strum(to_string = "rule 15: no false halt")]
    TrueHalt,
    #[strum(to_string = "nothing waits for an idle poll")]
    Prompt,
}

/// Why a check does not apply.
pub type Waiver = Option<&'static str>;

#[derive(Default)]
pub struct Score(RefCell<BTreeMap<(Check, Waiver), u64>>);

impl Score {
    /// Panics with the check's name and `fault` unless the check holds or is waived.
    #[track_caller]
    pub fn check(&self, check: Check, waiver: Waiver, holds: bool, fault: impl FnOnce() -> String) {
        *self.0.borrow_mut().entry((check, waiver)).or_default() += 1;
        assert!(holds || waiver.is_some(), "{check} | {}", fault());
    }

    /// As `check`, but it looks for an excuse only if the check fails on the plain truth.
    #[track_caller]
    pub fn check_or(&self, check: Check, holds: bool, excuse: impl FnOnce() -> Waiver, fault: impl FnOnce() -> String) {
        self.check(check, if holds { None } else { excuse() }, holds, fault);
    }

    pub fn add(&self, other: Self) {
        for (key, count) in other.0.into_inner() {
            *self.0.borrow_mut().entry(key).or_default() += count;
        }
    }

    pub fn never_made(&self) -> Vec<Check> {
        Check::iter().filter(|check| !self.0.borrow().contains_key(&(*check, None))).collect()
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.0.borrow();
        writeln!(f, "{:>10}{:>10}", "made", "waived")?;
        for check in Check::iter() {
            writeln!(f, "{:>10}{:>10}  {check}", counts.get(&(check, None)).unwrap_or(&0), "")?;
            for ((_, waiver), count) in counts.range((check, Some(""))..).take_while(|((other, _), _)| *other == check)
            {
                writeln!(f, "{count:>20}      {}", waiver.unwrap_or_default())?;
            }
        }
        Ok(())
    }
}
