//! The user's own commands, and the points of an update at which they run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Declared in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    BeforeDrain,
    AfterDrain,
    /// After the post-drain delay.
    BeforeTerminate,
    AfterTerminate,
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BeforeDrain => "before-drain",
            Self::AfterDrain => "after-drain",
            Self::BeforeTerminate => "before-terminate",
            Self::AfterTerminate => "after-terminate",
        })
    }
}

/// Why a command runs. A hook that fails halts the roll; a validation is tried until its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookPoint {
    ValidateBefore,
    ValidateAfter,
    #[serde(untagged)]
    Hook(Hook),
}

impl HookPoint {
    pub const ALL: [Self; 6] = [
        Self::ValidateBefore,
        Self::Hook(Hook::BeforeDrain),
        Self::Hook(Hook::AfterDrain),
        Self::Hook(Hook::BeforeTerminate),
        Self::Hook(Hook::AfterTerminate),
        Self::ValidateAfter,
    ];
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ValidateBefore => f.write_str("validate-before"),
            Self::ValidateAfter => f.write_str("validate-after"),
            Self::Hook(hook) => hook.fmt(f),
        }
    }
}

/// A command for `/bin/sh`. Its text may hold a secret, so only its SHA-256 is ever serialised or shown.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Script {
    pub digest: String,
    /// Absent once it has been through the journal.
    #[serde(skip)]
    pub text: Option<String>,
}

impl Script {
    pub fn new(text: &str) -> Self {
        Self { digest: hex::encode(Sha256::digest(text)), text: Some(text.to_owned()) }
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(command {:.8})", self.digest)
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
