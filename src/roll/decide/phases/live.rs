//! What must be read live before an instance is disrupted.

use crate::roll::decide::engine::{Context, Ensured, LiveScope};
use crate::roll::decide::gates::quorum;
use crate::roll::fleet::Group;
use crate::roll::health::HealthChecker;
use crate::roll::state::Update;

/// Runs a check on live reads of the instance, its replacement and the control plane, and on a fresh read of AWS.
/// The first bastion may be the way to Kubernetes, so it is judged by AWS alone.
pub fn check_live<'a, T>(
    cx: &Context<'a>,
    group: &Group,
    update: &Update,
    check: impl Fn(&HealthChecker<'a>) -> Ensured<T>,
) -> Ensured<T> {
    if quorum::is_first_bastion(cx.roll, group, update) {
        let found = check(&cx.cloud_health()?)?;
        cx.require_fresh_cloud()?;
        return Ok(found);
    }
    cx.check_live(&LiveScope { instance: &update.instance, partner: update.replacement(), control_plane: true }, check)
}
