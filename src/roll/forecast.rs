//! Plays a roll through on paper, with every boot and drain taking its usual time and beginning as soon as it may.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::fleet::{Balancer, Role};
use super::pace::Pace;
use super::strategy::{Budget, Rules, Strategy, SurgeBy};
use super::time::Duration;

/// A group's size changes only once a read has shown the last change: see `decide/gates/sizes.rs`.
const BETWEEN_RESIZES: Duration = Duration::from_secs(11);

/// What is left to do in one group.
pub struct Work<'a> {
    pub role: Role,
    pub rules: &'a Rules,
    pub budget: Budget,
    pub pace: Pace,
    /// Those that the group lists.
    pub balancers: Vec<&'a Balancer>,
    pub waiting: usize,
    pub in_flight: Vec<InFlight>,
    /// No instance has shown yet that the target boots.
    pub needs_canary: bool,
    pub is_image_proved: bool,
}

pub struct InFlight {
    pub surges: bool,
    pub stage: Stage,
    /// How long it has been in that stage.
    pub spent: Duration,
}

/// An update without surge has no boot of its own. Its end lasts until the replacement is up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Boot,
    Drain,
    End,
}

#[derive(Clone, Copy, Default)]
pub struct Forecast {
    pub duration: Duration,
    /// The sum over all surges, from the request for an instance to the termination of the old one.
    pub extra_instance_hours: f64,
}

pub fn forecast(work: &[Work<'_>], strategy: &Strategy) -> Forecast {
    Role::ALL.into_iter().fold(Forecast::default(), |sum, role| {
        let next = Schedule::new(work.iter().filter(|work| work.role == role), role, strategy).play();
        Forecast {
            duration: sum.duration.saturating_add(next.duration),
            extra_instance_hours: sum.extra_instance_hours + next.extra_instance_hours,
        }
    })
}

/// How a group stands at one moment of the schedule.
struct Progress<'a> {
    work: &'a Work<'a>,
    waiting: usize,
    /// The slots in use, of each kind.
    surging: u32,
    unavailable: u32,
    /// The updates whose replacements are ready, with since when.
    booted: VecDeque<Duration>,
    draining: u32,
    boots: bool,
    is_image_proved: bool,
    next_resize: Duration,
}

impl<'a> Progress<'a> {
    fn is_over(&self) -> bool {
        self.waiting == 0 && self.surging + self.unavailable == 0
    }

    fn may_drain(&self) -> bool {
        self.is_image_proved || self.draining == 0
    }

    fn grows(&self) -> bool {
        self.work.rules.surge_by == SurgeBy::Grow
    }

    /// The load balancers that a surge takes its old instance out of at once.
    fn left_by_a_surge(&self) -> &'a [&'a Balancer] {
        if self.grows() { &[] } else { &self.work.balancers }
    }

    /// When a surge's change of size can be made, if it needs one.
    fn resize(&mut self, wanted: Duration) -> Duration {
        let at = if self.grows() { wanted.max(self.next_resize) } else { wanted };
        self.next_resize = at.saturating_add(BETWEEN_RESIZES);
        at
    }
}

/// One role's updates.
struct Schedule<'a> {
    strategy: &'a Strategy,
    role: Role,
    groups: Vec<Progress<'a>>,
    /// The groups that are being rolled, and those that are yet to be, by their place in `groups`.
    at_work: Vec<usize>,
    queued: VecDeque<usize>,
    /// The stages under way: when each ends, its group, and whether its update surges.
    endings: BinaryHeap<Reverse<(Duration, usize, Stage, bool)>>,
    now: Duration,
    surging: u32,
    unavailable: u32,
    draining: u32,
    in_standby: BTreeMap<&'a Balancer, u32>,
    extra_instances: u32,
}

fn is_below(count: u32, cap: Option<u32>) -> bool {
    cap.is_none_or(|cap| count < cap)
}

impl<'a> Schedule<'a> {
    fn new(work: impl Iterator<Item = &'a Work<'a>>, role: Role, strategy: &'a Strategy) -> Self {
        let follows_pods = |work: &Work<'_>| work.rules.follow_pods && !strategy.cloud_only && !role.is_serial();
        let groups = work.map(|work| Progress {
            work,
            waiting: work.waiting,
            surging: 0,
            unavailable: 0,
            booted: VecDeque::new(),
            draining: 0,
            boots: !work.needs_canary || role.is_serial(),
            is_image_proved: work.is_image_proved || !follows_pods(work),
            next_resize: Duration::ZERO,
        });
        let groups: Vec<_> = groups.collect();
        let (at_work, queued): (Vec<_>, Vec<_>) =
            (0..groups.len()).partition(|it| !groups[*it].work.in_flight.is_empty());
        Self {
            strategy,
            role,
            groups,
            at_work,
            queued: queued.into(),
            endings: BinaryHeap::new(),
            now: Duration::ZERO,
            surging: 0,
            unavailable: 0,
            draining: 0,
            in_standby: BTreeMap::new(),
            extra_instances: 0,
        }
    }

    fn play(mut self) -> Forecast {
        for place in self.at_work.clone() {
            for InFlight { surges, stage, spent } in &self.groups[place].work.in_flight {
                if *stage != Stage::End || self.keeps_slot(place, *surges) {
                    self.take_slot(place, *surges, *stage);
                }
                self.begin(place, *stage, *surges, *spent);
            }
        }
        let mut extra_instance_hours = 0.0;
        loop {
            self.begin_all_that_may();
            let Some(&Reverse((next, ..))) = self.endings.peek() else { break };
            extra_instance_hours += f64::from(self.extra_instances) * (next - self.now).as_secs_f64() / 3600.0;
            self.now = next;
            while let Some(&Reverse((_, place, stage, surges))) = self.endings.peek().filter(|it| it.0.0 == next) {
                self.endings.pop();
                self.end(place, stage, surges);
            }
        }
        Forecast { duration: self.now, extra_instance_hours }
    }

    fn begin_all_that_may(&mut self) {
        let width = if self.role.is_serial() { 1 } else { self.strategy.parallel_groups as usize };
        self.at_work.retain(|place| !self.groups[*place].is_over());
        while self.at_work.len() < width
            && let Some(place) = self.queued.pop_front()
        {
            self.at_work.push(place);
        }
        while let Some(place) = self.next_to_drain() {
            self.groups[place].booted.pop_front();
            self.leave_standby(place);
            self.begin(place, Stage::Drain, true, Duration::ZERO);
        }
        for nth in 0..self.at_work.len() {
            let place = self.at_work[nth];
            while let Some(surges) = self.free_slot(place) {
                let stage = if surges { Stage::Boot } else { Stage::Drain };
                self.groups[place].waiting -= 1;
                self.take_slot(place, surges, stage);
                self.begin(place, stage, surges, Duration::ZERO);
            }
        }
    }

    fn has_turn_left(&self) -> bool {
        is_below(self.draining, self.strategy.max_draining.filter(|_| !self.strategy.cloud_only))
    }

    /// The group whose replacement has been ready for longest.
    fn next_to_drain(&self) -> Option<usize> {
        let at_work = self.has_turn_left().then_some(&self.at_work)?.iter().copied();
        let waiting = at_work.filter_map(|place| Some((self.groups[place].booted.front()?, place)));
        waiting.filter(|(_, place)| self.groups[*place].may_drain()).min().map(|(_, place)| place)
    }

    /// Whether the group's next update surges, if it can begin.
    fn free_slot(&self, place: usize) -> Option<bool> {
        let (group, strategy) = (&self.groups[place], self.strategy);
        let (budget, is_alone) = (group.work.budget, group.surging + group.unavailable == 0);
        let can_spare = |it: &&Balancer| is_below(self.in_standby.get(it).copied().unwrap_or(0), strategy.max_draining);
        let can_surge = || {
            group.surging < budget.surge
                && is_below(self.surging, strategy.max_total_surge)
                && (group.boots || is_alone || group.left_by_a_surge().is_empty())
                && group.left_by_a_surge().iter().all(can_spare)
        };
        let can_go_first = || {
            group.unavailable < budget.unavailable
                && is_below(self.unavailable, strategy.max_total_unavailable)
                && ((group.boots && group.is_image_proved) || (is_alone && budget.surge == 0))
                && self.has_turn_left()
        };
        (group.waiting > 0 && (can_surge() || can_go_first())).then(can_surge)
    }

    fn take_slot(&mut self, place: usize, surges: bool, stage: Stage) {
        let group = &mut self.groups[place];
        if !surges {
            (group.unavailable, self.unavailable) = (group.unavailable + 1, self.unavailable + 1);
            return;
        }
        (group.surging, self.surging) = (group.surging + 1, self.surging + 1);
        self.extra_instances += u32::from(stage != Stage::End);
        if stage == Stage::Boot {
            group.left_by_a_surge().iter().for_each(|balancer| *self.in_standby.entry(balancer).or_default() += 1);
        }
    }

    fn leave_standby(&mut self, place: usize) {
        for balancer in self.groups[place].left_by_a_surge() {
            self.in_standby.entry(balancer).and_modify(|count| *count -= 1);
        }
    }

    fn free(&mut self, place: usize, surges: bool) {
        let group = &mut self.groups[place];
        let counts = if surges {
            [&mut group.surging, &mut self.surging]
        } else {
            [&mut group.unavailable, &mut self.unavailable]
        };
        counts.into_iter().for_each(|count| *count -= 1);
    }

    /// Whether the update holds its slot beyond the termination.
    fn keeps_slot(&self, place: usize, surges: bool) -> bool {
        !surges || self.strategy.keeps_slots(self.groups[place].work.rules, self.role)
    }

    fn begin(&mut self, place: usize, stage: Stage, surges: bool, spent: Duration) {
        let left = self.usual_time(place, stage, surges).saturating_sub(spent).max(Duration::ZERO);
        let group = &mut self.groups[place];
        let ends = match stage {
            Stage::Boot if spent.is_zero() => group.resize(self.now).saturating_add(left),
            _ => self.now.saturating_add(left),
        };
        if stage == Stage::Drain {
            (group.draining, self.draining) = (group.draining + 1, self.draining + 1);
        }
        self.endings.push(Reverse((ends, place, stage, surges)));
    }

    fn usual_time(&self, place: usize, stage: Stage, surges: bool) -> Duration {
        let (group, strategy) = (&self.groups[place], self.strategy);
        let (rules, Pace { boot, drain, deregistration, shutdown, .. }) = (group.work.rules, group.work.pace);
        let when = |applies: bool, span: Duration| if applies { span } else { Duration::ZERO };
        let (by_standby, settle) =
            (surges && !group.grows(), when(!group.boots || self.role == Role::ControlPlane, strategy.settle));
        let ending = shutdown.saturating_add(rules.interval(self.role));
        let parts = match stage {
            Stage::Boot => vec![boot.max(when(by_standby, deregistration)), settle],
            Stage::Drain => {
                let soak = when(!group.is_image_proved, strategy.soak());
                vec![when(!by_standby, deregistration), drain, rules.post_drain_delay, soak]
            }
            Stage::End if surges => vec![ending, strategy.stay_valid],
            Stage::End => vec![boot.max(ending), settle.max(strategy.stay_valid)],
        };
        parts.into_iter().fold(Duration::ZERO, Duration::saturating_add)
    }

    fn end(&mut self, place: usize, stage: Stage, surges: bool) {
        let (keeps_slot, group) = (self.keeps_slot(place, surges), &mut self.groups[place]);
        match stage {
            Stage::Boot => {
                group.boots = true;
                group.booted.push_back(self.now);
            }
            // The termination of a growth lowers desired capacity, and so waits until the size may change.
            Stage::Drain if surges && group.grows() && group.next_resize > self.now => {
                self.endings.push(Reverse((group.next_resize, place, stage, surges)));
            }
            Stage::Drain => {
                if surges {
                    group.resize(self.now);
                }
                (group.is_image_proved, group.draining, self.draining) = (true, group.draining - 1, self.draining - 1);
                self.extra_instances -= u32::from(surges);
                if !keeps_slot {
                    self.free(place, surges);
                }
                self.begin(place, Stage::End, surges, Duration::ZERO);
            }
            Stage::End => {
                group.boots = true;
                if keeps_slot {
                    self.free(place, surges);
                }
            }
        }
    }
}
