//! What preflight reports: a blocker or a warning, under the name by which `--ignore-preflight` knows it.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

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
    // The rest only ever warn.
    Iam,
    Unchecked,
    UnmanagedPod,
    EmptyDir,
    VolumeZone,
    ProtectedInstance,
    ControlPlane,
    VersionSkew,
}

impl Check {
    pub const BLOCKING: [Self; 9] = [
        Self::Pdb,
        Self::PdbOverlap,
        Self::Rbac,
        Self::SuspendedProcess,
        Self::InstanceRefresh,
        Self::OtherRoller,
        Self::LastTarget,
        Self::MissingTemplate,
        Self::NoNodes,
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
