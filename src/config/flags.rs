//! Everything that one source can say, and the settings that are not part of a roll's strategy or selection.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::layer::{Given, Layer};
use super::values::{checks, path, server};
use crate::roll::event::Access;
use crate::roll::finding::Check;
use crate::roll::instructions::{Exceptions, Override, Seen, Why};
use crate::roll::selection::Selection;
use crate::roll::settings::syntax::text;
use crate::roll::settings::{Flag, settings};
use crate::roll::strategy::{Rules, Strategy};

/// What one source says: the command line, one file, or one request.
#[derive(Clone, Default)]
pub struct Flags {
    pub preflight: Layer<Preflight>,
    pub selection: Layer<Selection>,
    pub strategy: StrategyFlags,
    pub access: AccessFlags,
    /// The rest are for one command, so a file cannot have them.
    pub why: Layer<Why>,
    pub exceptions: Layer<Exceptions>,
    pub overriding: Layer<Override>,
    pub seen: Layer<Seen>,
}

/// `Flags`, as a request to the daemon gives them.
#[derive(Default)]
pub struct RequestFlags(pub Flags);

#[derive(Clone, Default)]
pub struct StrategyFlags {
    pub roll: Layer<Strategy>,
    /// For every group, also those that have rules of their own.
    pub rules: Layer<Rules>,
}

settings! {
    #[derive(Clone)]
    pub struct Preflight {
        /// Roll in spite of these checks' blockers, or of `all`
        ignored: BTreeSet<Check> = BTreeSet::new() => list("ignore-preflight", checks()).open_to_http();
    }
}

settings! {
    /// None of these is open to HTTP: a request must not point the daemon at another cluster.
    #[derive(Clone)]
    pub struct AccessFlags {
        /// AWS region
        region: Option<String> = None => optional("region", text("REGION")).if_unset("from the standard AWS chain");
        /// AWS profile
        profile: Option<String> = None => optional("profile", text("PROFILE"));
        /// An IAM role to assume
        role_arn: Option<String> = None => optional("role-arn", text("ARN"));
        /// Kubeconfig file
        kubeconfig: Option<PathBuf> = None
            => optional("kubeconfig", path()).if_unset("$KUBECONFIG, ~/.kube/config, or the pod's service account");
        /// Kubeconfig context
        context: Option<String> = None => optional("context", text("CONTEXT"));
        /// Reach the Kubernetes API here, with the context's credentials
        api_server: Option<String> = None => optional("api-server", server());
    }
}

impl Given for Flags {
    fn flags() -> Vec<Flag> {
        let (preflight, selection) = (Layer::<Preflight>::flags(), Layer::<Selection>::flags());
        [preflight, selection, StrategyFlags::flags(), AccessFlags::flags()].concat()
    }

    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String> {
        self.preflight.give(flag, texts)?;
        self.selection.give(flag, texts)?;
        self.strategy.give(flag, texts)?;
        self.access.give(flag, texts)
    }
}

impl Given for RequestFlags {
    fn flags() -> Vec<Flag> {
        let (why, exceptions) = (Layer::<Why>::flags(), Layer::<Exceptions>::flags());
        [Flags::flags(), why, exceptions, Layer::<Override>::flags(), Layer::<Seen>::flags()].concat()
    }

    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String> {
        self.0.why.give(flag, texts)?;
        self.0.exceptions.give(flag, texts)?;
        self.0.overriding.give(flag, texts)?;
        self.0.seen.give(flag, texts)?;
        self.0.give(flag, texts)
    }
}

impl Given for StrategyFlags {
    fn flags() -> Vec<Flag> {
        [Layer::<Strategy>::flags(), Layer::<Rules>::flags()].concat()
    }

    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String> {
        self.roll.give(flag, texts)?;
        self.rules.give(flag, texts)
    }
}

/// Every field is optional, so the struct is its own layer.
impl Given for AccessFlags {
    fn flags() -> Vec<Flag> {
        Layer::<Self>::flags()
    }

    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String> {
        let mut layer = Layer::default();
        layer.give(flag, texts).map(|()| layer.apply(self))
    }
}

impl StrategyFlags {
    pub fn apply(&self, strategy: &mut Strategy) {
        self.roll.apply(strategy);
        strategy.groups.values_mut().chain([&mut strategy.rules]).for_each(|rules| self.rules.apply(rules));
    }
}

impl AccessFlags {
    /// These flags, with what an unfinished roll `remembers` filling in those that were not given.
    pub fn or(&self, remembers: &Access) -> Access {
        let absolute = |path: &Path| std::path::absolute(path).ok()?.to_str().map(str::to_owned);
        Access {
            region: self.region.clone().or(remembers.region.clone()),
            profile: self.profile.clone().or(remembers.profile.clone()),
            role_arn: self.role_arn.clone().or(remembers.role_arn.clone()),
            kubeconfig: self.kubeconfig.as_deref().and_then(absolute).or(remembers.kubeconfig.clone()),
            context: self.context.clone().or(remembers.context.clone()),
            api_server: self.api_server.clone().or(remembers.api_server.clone()),
        }
    }
}
