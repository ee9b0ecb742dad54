//! The cluster as Kubernetes sees it, cut down to the fields a roll uses.

mod budget;
mod node;
mod pod;
mod view;
mod workload;

pub use self::budget::{DisruptionBudget, Labels, Requirement};
pub use self::node::{Node, NodeRef};
pub use self::pod::{Fault, FaultKind, Member, Owner, Pod, PodRef, Priority};
pub use self::view::{Attachment, ClusterView, Host, OptionalKind};
pub use self::workload::{Controller, REVISION_LABEL, WorkloadPods};
