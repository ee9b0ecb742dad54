//! Reads the daemon's settings file: its server, its webhooks, and its clusters with their own settings.
//!
//! Nobody watches a daemon start a roll, so whatever can be checked is checked when the file is read.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;

use super::cluster::{ClusterSettings, Upgrades};
use super::document::{self, Entry};
use super::error::SettingsError;
use super::settings::Settings;
use super::values::{cluster_name, journal_url, time_zone};
use super::webhook::Webhook;
use super::window::Window;
use super::{file, freeze, order};
use crate::roll::freeze::Freeze;
use crate::roll::settings::syntax::{parse_duration, parse_timeout};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp};

pub(super) const KEYS: [&str; 10] = [
    "listen",
    "tokenFile",
    "requireToken",
    "journal",
    "journalUrl",
    "driftInterval",
    "leaderElection",
    "webhooks",
    "freezes",
    "clusters",
];
pub(super) const CLUSTER_KEYS: [&str; 7] =
    ["name", "auto", "windows", "freezes", "after", "afterDelay", "rollingUpgrades"];

pub struct DaemonSettings {
    pub listen: SocketAddr,
    pub token_file: Option<PathBuf>,
    pub require_token: bool,
    pub journal: Option<PathBuf>,
    pub journal_url: Option<String>,
    pub leader_election: bool,
    pub webhooks: Vec<Webhook>,
    pub clusters: Vec<ClusterSettings>,
}

fn each<T>(
    map: &Entry<'_>,
    key: &str,
    read: impl Fn(&Entry<'_>) -> Result<T, SettingsError>,
) -> Result<Vec<T>, SettingsError> {
    map.get(key)?.iter().flat_map(Entry::items).map(|item| read(&item)).collect()
}

/// `variable` reads the environment.
pub fn parse(
    path: &Path,
    bytes: &[u8],
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<DaemonSettings, SettingsError> {
    let (name, folder) = (path.display().to_string(), path.parent().unwrap_or(Path::new("")));
    let documents = document::parse(&name, bytes)?;
    let [document] = &documents[..] else {
        return Err(SettingsError(format!("{name} must hold one document, with `clusters`")));
    };
    let root = Entry::root(&name, document);
    root.only(&KEYS)?;
    let drift_interval = root.parse("driftInterval", parse_timeout)?.unwrap_or(Duration::from_mins(1));
    let address = |text: &str| {
        text.replace("localhost", "127.0.0.1").parse().map_err(|_| "give an address and a port, such as 127.0.0.1:8480")
    };
    let freezes = each(&root, "freezes", freeze::dated)?;
    let mut settings = DaemonSettings {
        listen: root.parse("listen", address)?.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8480))),
        token_file: root.string("tokenFile")?.map(|path| folder.join(path)),
        require_token: root.boolean("requireToken")?.unwrap_or(false),
        journal: root.string("journal")?.map(|path| folder.join(path)),
        journal_url: root.parse("journalUrl", journal_url)?,
        leader_election: root.boolean("leaderElection")?.unwrap_or(false),
        webhooks: each(&root, "webhooks", |entry| Webhook::read(entry, variable))?,
        clusters: each(&root, "clusters", |entry| cluster(entry, folder, drift_interval, &freezes))?,
    };
    let names: Vec<_> = settings.clusters.iter().map(|cluster| &cluster.name).collect();
    if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        return Err(root.error(format!("the cluster {name} is listed twice; a journal is named after its cluster, so each needs a daemon of its own")));
    }
    if names.is_empty() {
        return Err(root.error("`clusters` lists no cluster"));
    }
    order::assign(&mut settings.clusters).map_err(|why| SettingsError(format!("{name}: {why}")))?;
    Ok(settings)
}

fn cluster(
    entry: &Entry<'_>,
    folder: &Path,
    drift_interval: Duration,
    common_freezes: &[Freeze],
) -> Result<ClusterSettings, SettingsError> {
    let mut settings = Settings::default();
    file::add(&mut settings, entry, Some(folder), &CLUSTER_KEYS)?;
    let strategy = settings.strategy(&Strategy::default()).map_err(|error| entry.error(error))?;
    let auto = entry.boolean("auto")?.unwrap_or(false);
    if auto && settings.selection().force {
        return Err(entry.error("`auto` with `force` would roll for ever; use maxAge"));
    }
    // An empty list might be a template's mistake, and would mean "at any time".
    let is_empty = |pair: &&Entry<'_>| ["windows", "after"].contains(&pair.key) && pair.items().is_empty();
    if let Some(pair) = entry.pairs()?.iter().find(is_empty) {
        return Err(entry.error(format!("`{}` lists none; remove it to roll at any time", pair.key)));
    }
    let after = each(entry, "after", |item| cluster_name(item.text()?.trim()).map_err(|why| item.error(why)))?;
    let after_delay = entry.parse("afterDelay", parse_duration)?;
    if after.is_empty() && after_delay.is_some() {
        return Err(entry.error("`afterDelay` needs `after`, with the clusters that go first"));
    } else if !after.is_empty() && strategy.before_role.is_some() {
        return Err(
            entry.error("`beforeRole` may bring an image that no cluster in `after` has run; remove one of them")
        );
    }
    Ok(ClusterSettings {
        name: entry.parse("name", cluster_name)?.ok_or_else(|| entry.error("a cluster needs a `name`"))?,
        auto,
        windows: each(entry, "windows", window)?,
        freezes: [common_freezes, &each(entry, "freezes", freeze::dated)?].concat(),
        after,
        after_delay: after_delay.unwrap_or_default(),
        stage: 0,
        is_upstream: false,
        drift_interval,
        upgrades: entry.get("rollingUpgrades")?.as_ref().map(upgrades).transpose()?,
        settings,
    })
}

fn window(entry: &Entry<'_>) -> Result<Window, SettingsError> {
    entry.only(&["cron", "duration", "timeZone"])?;
    let length = |text: &str| {
        parse_timeout(text).and_then(|span| {
            if span <= Duration::from_hours(24 * 31) { Ok(span) } else { Err("give 744h at most".to_owned()) }
        })
    };
    match (entry.parse("cron", Window::cron)?, entry.parse("duration", length)?, entry.parse("timeZone", time_zone)?) {
        (Some(cron), Some(duration), zone) => {
            let window = Window { cron, duration, zone: zone.unwrap_or(TimeZone::UTC) };
            window.opening(Timestamp::UNIX_EPOCH).map(|_| window).ok_or_else(|| entry.error("this window never opens"))
        }
        _ => Err(entry.error("a window needs `cron` and `duration`")),
    }
}

fn upgrades(entry: &Entry<'_>) -> Result<Upgrades, SettingsError> {
    entry.only(&["namespace", "allowScripts"])?;
    let namespace = entry.string("namespace")?.filter(|name| !name.is_empty());
    Ok(Upgrades { namespace, allow_scripts: entry.boolean("allowScripts")?.unwrap_or(false) })
}
