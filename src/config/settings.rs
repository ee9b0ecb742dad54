//! Holds the layers from every source, and decides which of them wins.

use std::collections::{BTreeMap, BTreeSet};

use super::error::SettingsError;
use super::flags::{AccessFlags, Flags, Preflight};
use super::layer::Layer;
use super::webhook::Webhook;
use crate::roll::finding::Check;
use crate::roll::ids::GroupName;
use crate::roll::instructions::Exceptions;
use crate::roll::preflight::StoredGroups;
use crate::roll::selection::Selection;
use crate::roll::strategy::{Amount, Rules, Strategy};
use crate::roll::time::Timestamp;

/// From the weakest: the files' settings for every group, their settings for one group, and the flags.
#[derive(Clone, Default)]
pub struct Settings {
    pub flags: Flags,
    pub(super) files: Vec<Flags>,
    pub(super) groups: Vec<(String, Layer<Rules>)>,
    /// The groups that RollingUpgrade manifests name.
    pub(super) upgraded: BTreeSet<GroupName>,
    /// Those of them that have `forceRefresh`, with the time when the manifest was created.
    pub(super) refreshed: BTreeMap<GroupName, Option<Timestamp>>,
    /// kOps's `drainAndTerminate`, for the cluster.
    pub(super) cluster_terminates: Option<bool>,
    /// The same, for the instance groups that have their own.
    pub(super) group_terminates: BTreeMap<String, bool>,
    /// A manifest of kOps's has been read for this cluster.
    pub(super) has_kops_manifests: bool,
    /// The InstanceGroups that set one of the two budgets, and take the other from their Cluster.
    pub(super) inheriting_groups: BTreeSet<String>,
    pub stored_groups: StoredGroups,
    pub webhooks: Vec<Webhook>,
    /// What a file says that has no effect.
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn new(flags: Flags) -> Self {
        Self { flags, ..Self::default() }
    }

    /// Drops the files' selection, for a request that brings its own.
    pub fn without_selection(mut self) -> Self {
        self.files.iter_mut().for_each(|file| file.selection = Default::default());
        self
    }

    /// Puts these beneath every source, in place of the defaults.
    pub fn over(mut self, selection: Option<Selection>, strategy: Strategy, ignored_checks: &BTreeSet<String>) -> Self {
        let mut base = Flags::default();
        base.selection.set(|whole| whole, selection);
        base.strategy.roll.set(|whole| whole, Some(strategy));
        let ignored = Check::BLOCKING.into_iter().filter(|check| ignored_checks.contains(&check.to_string()));
        base.preflight.set(|preflight| &mut preflight.ignored, Some(ignored.collect()));
        self.files.insert(0, base);
        self
    }

    /// For `replace`: only the nodes that the flags name are selected, stale or not, and no `--before-role` runs.
    pub fn for_replace(mut self) -> Result<Self, SettingsError> {
        let instances = self.flags.selection.alone().instances;
        if instances.is_empty() {
            return Err(SettingsError("name the nodes to replace, as `instance`".to_owned()));
        }
        (self.upgraded, self.refreshed) = Default::default();
        self.flags.selection.set(|whole| whole, Some(Selection { instances, force: true, ..Selection::default() }));
        self.flags.strategy.roll.set(|strategy| &mut strategy.before_role, Some(None));
        Ok(self)
    }

    pub fn reason(&self) -> Option<String> {
        self.flags.why.alone().reason
    }

    pub fn overrides_freeze(&self) -> bool {
        self.flags.overriding.alone().overrides_freeze
    }

    /// Gives back the credentials that the journal leaves out, to a roll that asks the same Prometheus as `source`.
    pub fn lend_credentials(&mut self, source: &Strategy) {
        let url = source.prometheus_url.clone();
        self.flags.strategy.roll.change(move |strategy| {
            if strategy.prometheus_url == url {
                strategy.prometheus_url.clone_from(&url);
            }
        });
    }

    pub fn exceptions(&self) -> Exceptions {
        self.flags.exceptions.alone()
    }

    pub fn has_kops_manifests(&self) -> bool {
        self.has_kops_manifests
    }

    /// From the weakest to the strongest.
    fn sources(&self) -> impl DoubleEndedIterator<Item = &Flags> {
        self.files.iter().chain([&self.flags])
    }

    pub fn selection(&self) -> Selection {
        let names_groups = |source: &Flags| source.selection.alone().names_groups();
        let mut selection = Selection::default();
        for source in self.sources() {
            // The two ways to name groups add up, so a source that uses either one replaces both.
            if names_groups(source) {
                selection.instance_groups.clear();
                selection.asgs.clear();
            }
            source.selection.apply(&mut selection);
        }
        if !names_groups(&self.flags) {
            selection.asgs.extend(self.upgraded.iter().cloned());
        }
        let groups_that_say = |terminates: bool| {
            self.group_terminates.iter().filter(|(_, own)| **own == terminates).map(|(name, _)| name.clone()).collect()
        };
        selection.refreshed.extend(self.refreshed.clone());
        selection.excluded.extend::<BTreeSet<_>>(groups_that_say(false));
        if self.cluster_terminates == Some(false) {
            selection.only_terminates = Some(groups_that_say(true));
        }
        selection
    }

    /// `base`, with whatever these settings say instead.
    pub fn strategy(&self, base: &Strategy) -> Result<Strategy, SettingsError> {
        let mut strategy = base.clone();
        self.files.iter().for_each(|file| file.strategy.apply(&mut strategy));
        for (name, rules) in &self.groups {
            rules.apply(strategy.groups.entry(name.clone()).or_insert_with(|| strategy.rules.clone()));
        }
        let is_zero = |name: &&String| strategy.groups.get(*name).is_some_and(|rules| !rules.allows_progress());
        let inherit_zero: Vec<&String> = self.inheriting_groups.iter().filter(is_zero).collect();
        self.flags.strategy.apply(&mut strategy);
        // kOps refuses two zeros only in one manifest. Where they add up from two, it goes one instance at a time.
        for (name, rules) in &mut strategy.groups {
            if inherit_zero.contains(&name) && !rules.allows_progress() {
                rules.max_unavailable = Some(Amount::Count(1));
            }
        }
        if strategy.prometheus_url.is_some() == strategy.prometheus_queries.is_empty() && !strategy.ignore_alerts {
            return Err(SettingsError(
                "--prometheus-url and --prometheus-query go together; give both, or pass --ignore-alerts to ask nothing"
                    .to_owned(),
            ));
        }
        // The roll may be resumed from another folder.
        let token_file = strategy.prometheus_token_file.take();
        strategy.prometheus_token_file = token_file.map(|path| std::path::absolute(&path).unwrap_or(path));
        let common = strategy.rules.clone();
        strategy.groups.retain(|_, rules| *rules != common);
        let stuck =
            strategy.groups.iter().find(|(_, rules)| !rules.allows_progress()).map(|(name, _)| format!(" for {name}"));
        match (!common.allows_progress()).then(String::new).or(stuck) {
            None => Ok(strategy),
            Some(whose) => Err(SettingsError(format!(
                "--max-surge and --max-unavailable are both zero{whose}, so no worker could ever be replaced; raise one of them"
            ))),
        }
    }

    pub fn ignored_checks(&self) -> BTreeSet<Check> {
        let mut preflight = Preflight::default();
        self.sources().for_each(|source| source.preflight.apply(&mut preflight));
        preflight.ignored
    }

    pub fn access(&self) -> AccessFlags {
        let strongest_first = || self.sources().rev().map(|source| &source.access);
        AccessFlags {
            region: strongest_first().find_map(|access| access.region.clone()),
            profile: strongest_first().find_map(|access| access.profile.clone()),
            role_arn: strongest_first().find_map(|access| access.role_arn.clone()),
            kubeconfig: strongest_first().find_map(|access| access.kubeconfig.clone()),
            context: strongest_first().find_map(|access| access.context.clone()),
            api_server: strongest_first().find_map(|access| access.api_server.clone()),
        }
    }
}
