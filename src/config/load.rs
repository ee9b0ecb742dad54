//! Adds a file to the settings, passing each of its documents to the reader for its kind.
//!
//! A file with nothing for this cluster is refused. It is usually a `kubectl get` that failed, and
//! taking it for "no settings" would select the whole cluster.

use std::path::Path;

use super::document::{self, Entry};
use super::error::SettingsError;
use super::settings::Settings;
use super::{file, kops, upgrade_manager};

impl Settings {
    /// Each file wins over those added before it.
    pub fn add_file(&mut self, cluster: &str, name: &str, bytes: &[u8]) -> Result<(), SettingsError> {
        let documents = document::parse(name, bytes)?;
        let mut for_others = Vec::new();
        let mut added = 0;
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
                    Some(other) => for_others.push(other),
                    None => added += 1,
                }
            }
        }
        match for_others.first() {
            None if added == 0 => {
                Err(SettingsError(format!("{name} holds no settings and no manifest; to mean none, write {{}}")))
            }
            Some(other) if added == 0 => {
                Err(SettingsError(format!("{name} is for the cluster {other}, not {cluster}")))
            }
            _ => Ok(()),
        }
    }

    /// Returns the cluster that the document is for, if that is another.
    fn add_document(
        &mut self,
        cluster: &str,
        document: &Entry<'_>,
        folder: Option<&Path>,
    ) -> Result<Option<String>, SettingsError> {
        let Some(kind) = document.get("kind")? else { return file::add(self, document, folder, &[]).map(|()| None) };
        let version = document.get("apiVersion")?.map(|version| version.text()).transpose()?.unwrap_or_default();
        match (kind.text()?, version.split(['/', '.']).next().unwrap_or_default()) {
            ("Cluster" | "InstanceGroup", "kops") => kops::add(self, cluster, document),
            ("SSHCredential" | "Keyset", "kops") => Ok(None),
            ("RollingUpgrade", "upgrademgr") => upgrade_manager::add(self, document).map(|()| None),
            (other, _) => Err(kind.error(format!(
                "noderoll cannot read a {other} of \"{version}\"; it reads kOps's Cluster and InstanceGroup, \
                 upgrade-manager's RollingUpgrade, and its own settings, which have no kind"
            ))),
        }
    }
}
