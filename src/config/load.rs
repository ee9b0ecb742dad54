//! Adds a file to the settings, passing each of its documents to the reader for its kind.
//!
//! A file with nothing for this cluster is refused. It is usually a `kubectl get` that failed, and
//! taking it for "no settings" would select the whole cluster.

use std::path::Path;

use super::document::{self, Entry};
use super::error::SettingsError;
use super::settings::Settings;
use super::webhook::{self, Webhook};
use super::{file, kops, upgrade_manager};

impl Settings {
    /// Each file wins over those added before it.
    pub fn add_file(&mut self, cluster: &str, name: &str, bytes: &[u8]) -> Result<(), SettingsError> {
        let documents = document::parse(name, bytes)?;
        let (mut for_others, mut foreign, mut added) = (Vec::new(), Vec::new(), 0);
        for document in documents.iter().map(|document| Entry::root(name, document)) {
            let is_list =
                document.get("kind")?.and_then(|kind| kind.text().ok()).is_some_and(|kind| kind.ends_with("List"));
            let items = if is_list {
                document.get("items")?.map(|items| items.items()).unwrap_or_default()
            } else {
                vec![document]
            };
            for item in items {
                match self.add_document(cluster, &item, Path::new(name).parent())? {
                    Read::Added => added += 1,
                    Read::ForCluster(other) => for_others.push(other),
                    Read::Foreign(error) => foreign.push(error),
                }
            }
        }
        if added > 0 {
            // `kops get all` prints the objects that were added to a cluster beside its own.
            self.warnings.extend(foreign.iter().map(|error| format!("{error}. It has no effect")));
            return Ok(());
        }
        Err(match (for_others.first(), foreign.into_iter().next()) {
            (Some(other), _) => SettingsError(format!("{name} is for the cluster {other}, not {cluster}")),
            (None, Some(error)) => error,
            (None, None) => {
                SettingsError(format!("{name} holds no settings and no manifest; to mean none, write {{}}"))
            }
        })
    }

    fn add_document(
        &mut self,
        cluster: &str,
        document: &Entry<'_>,
        folder: Option<&Path>,
    ) -> Result<Read, SettingsError> {
        let Some(kind) = document.get("kind")? else {
            for entry in document.get(webhook::KEY)?.iter().flat_map(Entry::items) {
                self.webhooks.push(Webhook::read(&entry, &|name| std::env::var(name).ok())?);
            }
            return file::add(self, document, folder, &[webhook::KEY]).map(|()| Read::Added);
        };
        let version = document.get("apiVersion")?.map(|version| version.text()).transpose()?.unwrap_or_default();
        let (name, tool) = (kind.text()?, version.split(['/', '.']).next().unwrap_or_default());
        let unreadable = || {
            kind.error(format!(
                "noderoll cannot read a {name} of \"{version}\"; it reads kOps's Cluster and InstanceGroup, \
                 upgrade-manager's RollingUpgrade, and its own settings, which have no kind"
            ))
        };
        match (name, tool) {
            ("Cluster" | "InstanceGroup", "kops") => {
                Ok(kops::add(self, cluster, document)?.map_or(Read::Added, Read::ForCluster))
            }
            ("SSHCredential" | "Keyset", "kops") => Ok(Read::Added),
            ("RollingUpgrade", "upgrademgr") => upgrade_manager::add(self, document).map(|()| Read::Added),
            // This is a slip of the pen, and the manifest may be one that protects a group.
            ("InstanceGroup" | "RollingUpgrade", _) | (_, "kops" | "upgrademgr" | "") => Err(unreadable()),
            _ => Ok(Read::Foreign(unreadable())),
        }
    }
}

enum Read {
    Added,
    ForCluster(String),
    /// It is another tool's object.
    Foreign(SettingsError),
}
