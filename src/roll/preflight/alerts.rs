//! Refuses to start while one of the user's alerts fires, or cannot be read.

use std::collections::BTreeSet;

use super::facts::Findings;
use crate::roll::alerts::AlertRead;
use crate::roll::finding::Check;
use crate::roll::plan::Plan;

/// Where the check is ignored, the roll goes on ignoring what fires now, and still stops for anything new.
pub fn check(read: AlertRead, ignored: &BTreeSet<Check>, plan: &mut Plan) {
    let mut found = Findings::default();
    for alert in &read.firing {
        found.block(Check::Alert, alert, "it is firing", "mend what it reports");
    }
    for error in &read.errors {
        let remedy = "mend that, or pass --ignore-alerts, since the roll would only wait for them";
        found.block(Check::Alert, "the alerts cannot be read", error, remedy);
    }
    let findings = if ignored.contains(&Check::Alert) { &mut plan.warnings } else { &mut plan.blockers };
    findings.extend(found.blockers);
    plan.firing_alerts = read.firing;
}
