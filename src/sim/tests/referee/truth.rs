//! Health and capacity as they really are, whatever a read shows.

use crate::roll::cluster::Owner;
use crate::roll::fleet::Lifecycle;
use crate::sim::world::World;

/// Its node is Ready, and its system pods are there and ready.
pub fn is_node_healthy(world: &World, machine: usize) -> bool {
    let system_pods = || world.pods_on(machine).filter(|pod| pod.pod.owner != Owner::Workload);
    is_ready(world, machine) && system_pods().count() > 0 && system_pods().all(|pod| pod.pod.ready)
}

pub fn is_ready(world: &World, machine: usize) -> bool {
    world.machines[machine].node.as_ref().is_some_and(|node| node.ready)
}

pub fn is_cordoned(world: &World, machine: usize) -> bool {
    world.machines[machine].node.as_ref().is_some_and(|node| node.is_cordoned())
}

/// Healthy, and not on its way out. It may be cordoned.
pub fn is_up(world: &World, machine: usize) -> bool {
    let truth = &world.machines[machine];
    // A node that is back from Standby is Pending for a moment, and never stopped working.
    let serves = match world.role(machine).has_nodes() {
        true => is_node_healthy(world, machine),
        false => truth.lifecycle != Some(Lifecycle::Pending),
    };
    truth.doomed.is_none() && serves
}

pub fn is_available(world: &World, machine: usize) -> bool {
    is_up(world, machine) && !is_cordoned(world, machine)
}

/// Its node is Ready, or was once.
pub fn has_joined(world: &World, machine: usize) -> bool {
    is_ready(world, machine) || world.machines[machine].down_since.is_some()
}

pub fn is_set_aside(world: &World, machine: usize) -> bool {
    world.machines[machine].lifecycle.as_ref().is_some_and(Lifecycle::is_set_aside)
}

/// The most that one instance of the group counts towards its desired capacity.
pub fn heaviest(world: &World, group: usize) -> i64 {
    let (old, new) = world.groups[group].spec.weights;
    old.max(new).into()
}
