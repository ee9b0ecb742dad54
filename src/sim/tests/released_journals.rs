//! Rolls that the release of journal format 1 began, and left unfinished, are finished by this code.
//!
//! The samples are journals of `noderoll demo`. Each one's cluster is built again from the journal itself: its instances
//! and nodes get the recorded names, and the recorded calls are made on it. So the simulator's random draws do not matter.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::rc::Rc;

use crate::app::connect::simulated_ports;
use crate::journal::tests::{Bucket, Scratch, frozen};
use crate::journal::{Store, entry_of};
use crate::ports::{Cloud, Holder};
use crate::roll::action::{Action, ClusterAction, Eviction, Outcome};
use crate::roll::admit::Resumption;
use crate::roll::cluster::NodeRef;
use crate::roll::event::{Entry, Event, Legality};
use crate::roll::fleet::{GroupMarks, Lifecycle, Process};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{CloudScope, OwnHost};
use crate::runner::{Board, Runner};
use crate::sim::blueprint::{Blueprint, Member};
use crate::sim::world::{Effect, World};
use crate::sim::{Meter, Sim};

struct Rebuilt {
    world: World,
    nodes: BTreeMap<InstanceId, NodeRef>,
}

impl Rebuilt {
    /// The cluster as the roll found it. Its groups launch nothing until the end of `replay`.
    fn at_the_start(roll: &Roll, history: &[Entry]) -> Self {
        let nodes = BTreeMap::from_iter(history.iter().filter_map(|entry| match &entry.event {
            Event::Attempted { action: Action::Cluster(ClusterAction::Mark { instance, node, .. }) } => {
                Some((instance.clone(), node.clone()))
            }
            _ => None,
        }));
        let mut blueprint = Blueprint::kops(3);
        for group in &mut blueprint.groups {
            let member = |id: &InstanceId| Member { id: id.clone(), node: None, zone: 0, is_stale: true };
            group.members = roll.spec.groups[&group.name.as_str().into()].instances.iter().map(member).collect();
            group
                .members
                .iter_mut()
                .for_each(|member| member.node = nodes.get(&member.id).map(|node| node.name.clone()));
        }
        let mut world = World::new(&blueprint, roll.started);
        world.groups.iter_mut().for_each(|group| _ = group.suspended.insert(Process::Launch));
        // No name or UID that is made from here on is one that the journal has for something else.
        world.index.names_made = 1000;
        while world.next_serial() < 100_000 {}
        Self { world, nodes }
    }

    fn advance(&mut self, to: Timestamp) {
        self.world.advance(to);
        self.world.index.freed_names.clear();
        self.world.index.by_node.clear();
        for machine in 0..self.world.machines.len() {
            let id = &self.world.machines[machine].id;
            let uid = self.nodes.get(id).map_or_else(|| format!("node-of-{id}").into(), |node| node.uid.clone());
            self.world.index.by_node.insert(uid.clone(), machine);
            self.world.change_node(machine, |node| node.uid = uid);
        }
    }

    fn act(&mut self, action: &Action) {
        let effect = match action.clone() {
            Action::Cloud(action) => Effect::Cloud(action),
            Action::Cluster(ClusterAction::Mark { node, marks, .. }) => Effect::AddMarks(node, marks),
            Action::Cluster(ClusterAction::Unmark { node, marks, .. }) => Effect::RemoveMarks(node, marks),
            _ => return,
        };
        self.world.apply(&effect).unwrap();
    }

    /// `in_flight_landed` says what became of the calls that had no reply when the runner was killed.
    fn replay(mut self, roll: &Roll, history: &[Entry], in_flight_landed: bool) -> World {
        let mut in_flight = BTreeMap::new();
        for Entry { at, event, .. } in history {
            self.advance(*at);
            match event {
                Event::Attempted { action } => _ = in_flight.insert(action.call(), action),
                Event::CallEnded { call, outcome, evictions } => {
                    in_flight
                        .remove(call)
                        .filter(|_| *outcome == Outcome::Acknowledged)
                        .inspect(|action| self.act(action));
                    let evicted = evictions.iter().filter(|(_, reply)| **reply == Eviction::Accepted);
                    evicted.for_each(|(pod, _)| self.world.stop_pod(pod));
                }
                Event::ReplacementClaimed { instance, replacement } => {
                    let group = self.world.machines[self.world.find_machine(instance).unwrap()].group;
                    let machine = self.world.create_machine(group, replacement.clone(), 2);
                    self.world.machines[machine].node_name = self.nodes.get(replacement).map(|node| node.name.clone());
                    self.world.reconcile(group);
                }
                _ => {}
            }
        }
        in_flight.values().filter(|_| in_flight_landed).for_each(|action| self.act(action));
        for group in 0..self.world.groups.len() {
            self.world.groups[group].suspended.remove(&Process::Launch);
            self.world.reconcile(group);
        }
        self.advance(after(roll.last_event, Duration::from_secs(20)));
        self.world
    }
}

/// As `noderoll resume` does it, with timeouts that the roll can meet.
async fn resume(sim: &Rc<Sim>, mut store: Store, roll: Roll) {
    let mut strategy = Strategy::default();
    (strategy.rules.surge_by, strategy.rules.max_surge) = (roll.strategy.rules.surge_by, roll.strategy.rules.max_surge);
    let fleet = sim.read(&CloudScope::default()).await.unwrap().fleet;
    let opening = vec![Resumption::by("tester".into()).event(&roll, &fleet, strategy)];
    let ports = simulated_ports(sim);
    let holder = Holder { roll: roll.id.clone(), runner: "tester".into() };
    let board = RefCell::new(Board { roll: Some(roll), ..Board::default() });
    let (_orders, mut inbox) = tokio::sync::mpsc::unbounded_channel();
    Runner::new(&ports, &mut store, &board, holder, OwnHost::default()).run(opening, &mut inbox).await.unwrap();
}

/// Every group has its size back, no mark is left, and the instances of `spared` are the only old ones.
fn assert_finished(world: &World, spared: &[InstanceId]) {
    for (index, group) in world.groups.iter().enumerate() {
        let (name, size) = (&group.spec.name, group.spec.size);
        let alive = Vec::from_iter(world.members(index).map(|(_, machine)| machine).filter(|one| one.doomed.is_none()));
        assert_eq!((group.desired, group.max, alive.len() as u32), (size, size, size), "{name}");
        assert!(group.marks == GroupMarks::default() && group.suspended.is_empty(), "{name}");
        for machine in alive {
            assert_eq!(machine.lifecycle, Some(Lifecycle::InService), "{}", machine.id);
            assert_eq!(machine.version == 1, spared.contains(&machine.id), "{}", machine.id);
            assert!(machine.node.iter().all(|node| node.ready && node.marks.present.is_empty()), "{}", machine.id);
        }
    }
    assert!(spared.iter().all(|id| world.machines[world.find_machine(id).unwrap()].doomed.is_none()));
}

async fn is_finished(name: &str, found: Status, events: usize, in_flight_landed: bool) {
    let (sample, bucket) = (frozen(&format!("1/unfinished/{name}")), Rc::new(Bucket::default()));
    let is_shared = name.starts_with("s3");
    let disk = if is_shared { Scratch::empty() } else { Scratch::copy_of(&sample) };
    let (store, roll) = if is_shared {
        let objects: BTreeMap<String, String> =
            serde_json::from_slice(&fs::read(sample.join("objects.json")).unwrap()).unwrap();
        objects.iter().for_each(|(name, text)| _ = bucket.put(name, text.as_bytes()));
        disk.share(&bucket).await.unwrap()
    } else {
        disk.open().unwrap()
    };
    let (roll, lines) = (roll.unwrap(), disk.lines().unwrap());
    let history = Vec::from_iter(lines.iter().map(|line| entry_of(line).unwrap()));
    assert_eq!((roll.status(), history.len()), (found, events));
    assert!(history.iter().all(|entry| entry.legality == Legality::Format1));

    let world = Rebuilt::at_the_start(&roll, &history).replay(&roll, &history, in_flight_landed);
    let is_abort = found == Status::Aborting;
    let old = world.machines.iter().filter(|machine| machine.version == 1 && machine.doomed.is_none());
    let spared = Vec::from_iter(old.filter(|_| is_abort).map(|machine| machine.id.clone()));
    let sim = Rc::new(Sim::new(world, Rc::new(Meter::default())));
    resume(&sim, store, roll).await;

    let roll = disk.latest_roll().unwrap().unwrap();
    assert_eq!((roll.halt(), roll.status()), (None, if is_abort { Status::Aborted } else { Status::Completed }));
    assert_eq!(roll.outstanding(), [""; 0]);
    assert_finished(&sim.world(), &spared);
    let whole = if is_shared { bucket.history(&Scratch::empty()).await } else { disk.lines() };
    assert!(whole.unwrap().starts_with(&lines), "the old records are as they were");
}

macro_rules! samples {
    ($($test:ident: $name:literal, $status:ident, $events:literal, $in_flight_landed:literal;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            is_finished($name, Status::$status, $events, $in_flight_landed).await;
        }
    )*};
}

samples! {
    killed_in_a_drain_on_a_disk: "disk-running", Running, 95, false;
    paused_while_growing_on_a_disk: "disk-paused", Paused, 88, false;
    halted_in_the_control_plane_on_a_disk: "disk-halted", Halted, 38, false;
    half_aborted_on_a_disk: "disk-aborting", Aborting, 122, false;
    half_aborted_on_a_disk_with_its_last_calls_landed: "disk-aborting", Aborting, 122, true;
    killed_at_an_eviction_in_s3: "s3-running", Running, 100, false;
    paused_in_the_control_plane_in_s3: "s3-paused", Paused, 36, false;
    halted_in_a_drain_in_s3: "s3-halted", Halted, 97, false;
    half_aborted_in_s3: "s3-aborting", Aborting, 111, false;
    half_aborted_in_s3_with_its_last_calls_landed: "s3-aborting", Aborting, 111, true;
}
