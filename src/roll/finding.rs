//! What preflight reports: a blocker or a warning, under the name by which `--ignore-preflight` knows it.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::text::list;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Pdb,
    PdbOverlap,
    Rbac,
    SuspendedProcess,
    InstanceRefresh,
    OtherRoller,
    LastTarget,
    MissingTemplate,
    NoNodes,
    LocalVolume,
    NoRoom,
    CriticalPod,
    DoNotDisrupt,
    MissingMember,
    MemberRole,
    RetainedInstance,
    CapacityType,
    TagLimit,
    WarmReuse,
    Cordoned,
    Alert,
    // The rest only ever warn.
    Iam,
    Unchecked,
    UnmanagedPod,
    EmptyDir,
    VolumeZone,
    ProtectedInstance,
    ControlPlane,
    VersionSkew,
    Validation,
    Gap,
    OptionalRbac,
    MissingGroup,
    TrafficSource,
    SelfReplacement,
    TerminationHook,
}

impl Check {
    pub const BLOCKING: [Self; 21] = [
        Self::Pdb,
        Self::PdbOverlap,
        Self::Rbac,
        Self::SuspendedProcess,
        Self::InstanceRefresh,
        Self::OtherRoller,
        Self::LastTarget,
        Self::MissingTemplate,
        Self::NoNodes,
        Self::LocalVolume,
        Self::NoRoom,
        Self::CriticalPod,
        Self::DoNotDisrupt,
        Self::MissingMember,
        Self::MemberRole,
        Self::RetainedInstance,
        Self::CapacityType,
        Self::TagLimit,
        Self::WarmReuse,
        Self::Cordoned,
        Self::Alert,
    ];
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub check: Check,
    pub object: String,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}; {}", self.check, self.object, self.message, self.remedy)
    }
}

/// A cluster may have hundreds of findings of one check, which must not bury the one finding of another.
const SHOWN_OF_A_CHECK: usize = 10;

/// The findings as lines of text: the first few of each check, and then how many were left out.
pub fn abridged(findings: &[Finding]) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), BTreeMap::<Check, usize>::new());
    // A read that fails does so for every group alike.
    let are_alike = |one: &Finding, next: &Finding| {
        matches!(one.check, Check::Iam | Check::Unchecked) && (one.check, &one.message) == (next.check, &next.message)
    };
    for alike in findings.chunk_by(are_alike) {
        let (Finding { check, message, remedy, .. }, object) = (&alike[0], list(alike.iter().map(|it| &it.object)));
        let finding = Finding { check: *check, object, message: message.clone(), remedy: remedy.clone() };
        let count = counts.entry(*check).or_default();
        *count += 1;
        lines.extend((*count <= SHOWN_OF_A_CHECK).then(|| finding.to_string()));
    }
    for (check, count) in counts.into_iter().filter(|(_, count)| *count > SHOWN_OF_A_CHECK) {
        lines.push(format!("[{check}] and {} more, which `plan -o json` lists", count - SHOWN_OF_A_CHECK));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_findings_of_one_check_are_cut_and_hide_no_other() {
        let finding = |check| Finding { check, object: "o".into(), message: "m".into(), remedy: "r".into() };
        let findings: Vec<_> = [Check::Gap; 500].into_iter().chain([Check::Iam]).map(finding).collect();
        let lines = abridged(&findings);
        assert_eq!(lines[10..], ["[iam] o: m; r", "[gap] and 490 more, which `plan -o json` lists"]);
        assert_eq!(abridged(&findings[..10]).len(), 10);
        assert_eq!(abridged(&[Check::Unchecked; 2].map(finding)), ["[unchecked] o, o: m; r"]);
    }
}
