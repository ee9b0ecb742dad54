//! What the referee remembers: what the roller did, what others did, and which of its own acts the roller has lost.

use std::collections::{BTreeMap, BTreeSet};

use super::checks::Score;
use super::events::is_being_put_back;
use super::truth::heaviest;
use crate::roll::action::Call;
use crate::roll::event::Entry;
use crate::roll::ids::GroupName;
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;
use crate::sim::world::World;

/// How old a read may be when the call that rests on it arrives, if the runner was not held up.
pub const READ_AGE: Duration = Duration::from_secs(3);
/// A runner that was held up for longer than this must decide again.
pub const LONGEST_HOLD_UP: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Referee {
    pub strategy: Strategy,
    pub paused: bool,
    /// The machines below this index were there at the start.
    pub originals: usize,
    /// `--force` covers the machines below this index.
    pub forced: usize,
    /// Groups with AZRebalance suspended, and machines shielded from scale-down, before the roll.
    pub suspended_before: BTreeSet<usize>,
    pub shielded_before: BTreeSet<usize>,
    /// The furthest that AWS's reads have been behind.
    pub cloud_lag: Duration,
    /// The same for the watch. Proving the cache current takes that long, and shows the cluster as it was before.
    pub watch_lag: Duration,
    pub groups: Vec<GroupRecord>,
    pub knowledge: Knowledge,
    /// Acts of a roller that the journal in use does not hold. To that journal they are someone else's.
    pub forgotten: Vec<Act>,
    /// When the latest attempt of each call was decided.
    pub decided: BTreeMap<Call, Timestamp>,
    /// When each machine was last cordoned.
    pub cordoned: BTreeMap<usize, Timestamp>,
    /// The workloads that their owners have broken.
    pub own_faults: BTreeSet<usize>,
    /// For each kind of wait, the longest that one has lasted after what it waited for could be seen.
    pub slowest_reactions: BTreeMap<WaitKind, Duration>,
    pub score: Score,
}

#[derive(Debug, Default)]
pub struct GroupRecord {
    /// Its desired capacity, as everyone but the roller has left it.
    pub size: i64,
    pub resizes: Vec<Resize>,
    /// How far below and above `size` it may end, because of lost events or of what the roller reported.
    pub leeway: (i64, i64),
    /// The roller reported, rightly, that its maximum size has to stay raised.
    pub keeps_raised_max: bool,
    /// The template versions that it had before, and until when.
    pub former_versions: Vec<(Timestamp, i64)>,
    /// Its zones have been uneven enough for AZRebalance to act.
    pub was_uneven: bool,
}

/// A change of desired capacity by someone else.
#[derive(Debug)]
pub struct Resize {
    pub at: Timestamp,
    pub by: i64,
    /// AWS cannot compare and swap, and no read showed this change when the roller set the size.
    pub may_be_lost: bool,
}

/// What one journal holds of the past.
#[derive(Default)]
pub struct Knowledge {
    /// With the number of instances that each had when the roll was planned.
    pub selected: BTreeMap<GroupName, u32>,
    pub acts: Vec<Act>,
    pub debts: Vec<Debt>,
}

/// A serving pod that the roller has evicted or released.
pub struct Debt {
    pub at: Timestamp,
    pub machine: usize,
    pub workload: usize,
}

/// A call that took effect.
#[derive(Clone, Debug)]
pub struct Act {
    pub at: Timestamp,
    /// Of its attempt in the journal.
    pub place: usize,
    pub group: usize,
    pub machine: Option<usize>,
    pub deed: Deed,
    /// The machine was serving until then.
    pub was_available: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    EnterStandby,
    ExitStandby,
    Cordon,
    LeaveBalancer,
    JoinBalancer,
    /// With the pod's name.
    Evict(String),
    Terminate,
    Raise,
    Lower,
    Decrement,
    /// A suspended process or a maximum size.
    ChangeGroup,
}

impl Deed {
    pub fn is_resize(&self) -> bool {
        matches!(self, Self::Raise | Self::Lower | Self::Decrement | Self::ExitStandby)
    }
}

impl GroupRecord {
    /// The least and the most that others' changes can differ from what the roller has seen or kept of them.
    /// Those after `unseen_since` may not show in its reads yet.
    pub fn uncertainty(&self, unseen_since: Timestamp) -> (i64, i64) {
        let unsure = self.resizes.iter().filter(|resize| resize.may_be_lost || resize.at >= unseen_since);
        unsure.fold((0, 0), |(least, most), resize| (least - resize.by.max(0), most - resize.by.min(0)))
    }

    /// The least and the most that the roller may take the owner's desired capacity to be.
    pub fn sizes(&self, unseen_since: Timestamp) -> (i64, i64) {
        let (least, most) = self.uncertainty(unseen_since);
        (self.size + least - self.leeway.0, self.size + most + self.leeway.1)
    }

    pub fn versions_since(&self, time: Timestamp) -> impl Iterator<Item = i64> {
        self.former_versions.iter().filter(move |(until, _)| *until >= time).map(|(_, version)| *version)
    }
}

impl Referee {
    pub fn new(world: &World) -> Self {
        let groups = world.groups.iter().map(|group| GroupRecord { size: group.desired.into(), ..Default::default() });
        Self { originals: world.machines.len(), groups: groups.collect(), ..Self::default() }
    }

    /// What happened in AWS after this may not show in the reads that a decision at `time` rests on.
    pub fn cloud_horizon(&self, time: Timestamp) -> Timestamp {
        after(time, -(self.cloud_lag + READ_AGE))
    }

    pub fn note_resize(&mut self, world: &World, group: usize, by: i64) {
        let record = &mut self.groups[group];
        record.size += by;
        record.resizes.push(Resize { at: world.now, by, may_be_lost: false });
        // Only the roller's surge let the group be shrunk this far, so the change may be taken for the surge's end.
        let too_far = (i64::from(world.groups[group].min) - record.size).clamp(0, (-by).max(0));
        record.leeway.1 += too_far * heaviest(world, group);
    }

    pub fn has_forgotten(&self, machine: usize, deed: &Deed) -> bool {
        self.forgotten.iter().any(|act| act.machine == Some(machine) && act.deed == *deed)
    }

    /// The journal loses its end. It then describes a past in which the lost changes of size are still to be made.
    pub fn lose_events(&mut self, world: &World, keep: usize) {
        let lost: Vec<Act> = self.knowledge.acts.extract_if(.., |act| act.place >= keep).collect();
        lost.iter().for_each(|act| self.doubt_size(world, act));
        self.forgotten.extend(lost);
        self.knowledge.debts.clear();
    }

    /// Another journal takes the place of `journal`. Returns what goes with that one.
    pub fn change_journal(&mut self, world: &World, journal: &[Entry], next: Knowledge) -> Knowledge {
        // Whatever the other journal did to the workloads meanwhile, this one cannot know.
        let left = std::mem::replace(&mut self.knowledge, Knowledge { debts: Vec::new(), ..next });
        for act in &left.acts {
            // Leaving Standby raises desired capacity, and no mark on the group says so.
            let is_unmarked = |machine: usize| {
                act.deed == Deed::ExitStandby && is_being_put_back(journal, &world.machines[machine].id)
            };
            if act.at >= self.cloud_horizon(world.now) {
                self.doubt_size(world, act);
            } else if act.machine.is_some_and(is_unmarked) {
                self.groups[act.group].leeway.1 += heaviest(world, act.group);
            }
        }
        for (index, group) in world.groups.iter().enumerate() {
            let count = |deed: Deed| left.acts.iter().filter(|act| act.group == index && act.deed == deed).count();
            let (tags, ended) = (group.marks.grown.len(), count(Deed::Decrement));
            // The tag of a growth that has ended makes a later scale-out by others look like that growth.
            if tags > 0 && ended > 0 && tags + ended > count(Deed::Raise) {
                self.groups[index].leeway.0 += heaviest(world, index);
            }
        }
        self.forgotten.extend(left.acts.iter().cloned());
        left
    }

    fn doubt_size(&mut self, world: &World, act: &Act) {
        if act.deed.is_resize() {
            let (leeway, weight) = (&mut self.groups[act.group].leeway, heaviest(world, act.group));
            *leeway = (leeway.0 + weight, leeway.1 + weight);
        }
    }
}
