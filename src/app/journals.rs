//! Finding a cluster's journal, and getting at it whether or not a runner has it.
//!
//! A command that appends takes the journal's lock, or hands its request to the runner that has it. A command that only
//! reads takes no lock and writes nothing.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use super::failure::{Exit, Failure};
use super::planning::Paces;
use super::socket::{self, Request, Response};
use crate::aws::{AwsSource, JournalObjects};
use crate::config::journal_url;
use crate::journal::{self, Folder, JournalError, Lock, SharedCopy, Store};
use crate::ports::{AppendError, Journal};
use crate::roll::estimate;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::ClusterName;
use crate::roll::report::Report;
use crate::roll::state::Roll;
use crate::roll::strategy::Strategy;
use crate::roll::text::{list, nearest};
use crate::roll::time::Timestamp;
use crate::sim::Demo;

/// A pause is answered once the calls in flight have ended, which can take as long as their timeouts.
const PATIENCE: Duration = Duration::from_secs(90);
const PATIENCE_FOR_STATUS: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Journals {
    root: Option<PathBuf>,
    url: Option<String>,
}

/// Where the systemd unit keeps its journals.
const SYSTEM_ROOT: &str = "/var/lib/noderoll";

/// Whose credentials reach the shared journal.
pub static PROFILE: OnceLock<String> = OnceLock::new();

/// The flags by which this process was told where the journal is. A command that it suggests needs them too.
pub static PLACE_FLAGS: OnceLock<String> = OnceLock::new();

/// A suggested command, as it must be typed to reach the same journal.
pub fn as_typed(command: &str) -> String {
    let flags = PLACE_FLAGS.get().filter(|_| command.starts_with("noderoll "));
    format!("{command}{}", flags.map_or("", String::as_str))
}

pub enum Reached<T = Lock> {
    Journal(T),
    Runner(Response),
}

impl Journals {
    pub fn new(flag: Option<PathBuf>, url: Option<String>) -> Result<Self, Failure> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let variable = std::env::var_os("NODEROLL_JOURNAL").filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = default.map(|state| state.join("noderoll"));
        let system = Some(PathBuf::from(SYSTEM_ROOT))
            .filter(|root| root.read_dir().is_ok() && own.as_ref().is_none_or(|own| !own.exists()));
        let shared = std::env::var("NODEROLL_JOURNAL_URL").ok().filter(|text| url.is_none() && !text.is_empty());
        let shared = shared
            .map(|text| journal_url(&text))
            .transpose()
            .map_err(|why| Failure::usage(format!("NODEROLL_JOURNAL_URL: {why}")))?;
        Ok(Self { root: flag.or(variable).or(system).or(own), url: url.or(shared) })
    }

    pub fn is_shared(&self) -> bool {
        self.url.is_some()
    }

    pub fn root(&self) -> Result<&PathBuf, Failure> {
        self.root
            .as_ref()
            .ok_or_else(|| Failure::usage("there is no home folder to keep the journal in; pass --journal"))
    }

    pub fn of(&self, cluster: &ClusterName) -> Result<Folder, Failure> {
        let mut folder = Folder::of(self.root()?, cluster);
        folder.url = self.url.clone();
        Ok(folder)
    }

    /// The named cluster's journal. Unnamed: the only one, or the only one with an unfinished roll.
    pub async fn existing(&self, cluster: Option<&ClusterName>) -> Result<Folder, Failure> {
        let (root, mut all) = (self.root()?.display(), Folder::all(self.root()?));
        if let (Some(url), None) = (&self.url, cluster) {
            let names = JournalObjects::clusters(&source(), url).await.map_err(|error| unshared(url, error))?;
            all = names.iter().filter_map(|name| self.of(&ClusterName::parse(name)?).ok()).collect();
        }
        let names = list(all.iter().map(|folder| &folder.cluster));
        let near = cluster.and_then(|name| nearest(name, all.iter().map(|folder| &*folder.cluster)));
        let near = near.filter(|_| all.len() > 1).map(|near| format!("; the nearest is {near}")).unwrap_or_default();
        let others = if all.is_empty() { String::new() } else { format!(" (it has: {names}{near})") };
        let none = |what: String| {
            Failure::error(format!(
                "{root} has no journal{what}{others}; for a roll that began elsewhere, pass its --journal or --journal-url. Otherwise start one with `noderoll roll CLUSTER --yes`"
            ))
        };
        if let Some(cluster) = cluster {
            return Some(self.of(cluster)?).filter(Folder::exists).ok_or_else(|| none(format!(" for {cluster}")));
        }
        if all.len() <= 1 {
            return all.pop().ok_or_else(|| none(String::new()));
        }
        let mut unfinished = Vec::new();
        for folder in &all {
            // A journal that cannot be read may be the one that is meant.
            if !report(folder).await.is_ok_and(|report| report.is_none_or(|report| report.status.is_final())) {
                unfinished.push(folder.clone());
            }
        }
        all.retain(|folder| !Demo::in_folder(folder.path()).exists());
        match (&unfinished[..], &all[..]) {
            ([only], _) | ([], [only]) => Ok(only.clone()),
            _ => Err(Failure::usage(format!("several clusters fit; name one of: {names}"))),
        }
    }
}

fn source() -> AwsSource {
    AwsSource { profile: PROFILE.get().cloned(), ..AwsSource::default() }
}

fn unshared(url: &str, cause: impl ToString) -> JournalError {
    JournalError::Shared { url: url.to_owned(), cause: cause.to_string() }
}

pub async fn shared_copy(folder: &Folder) -> Result<Option<SharedCopy>, JournalError> {
    let Some(url) = folder.url.clone().or(folder.shared_url()) else { return Ok(None) };
    let objects =
        JournalObjects::open(&source(), &url, &folder.cluster).await.map_err(|error| unshared(&url, error))?;
    Ok(Some(SharedCopy::new(&url, Rc::new(objects))))
}

/// With everything that the shared journal has, if there is one.
pub async fn open(lock: Lock) -> Result<(Store, Option<Roll>), Failure> {
    let (store, mut roll) = Store::open(lock)?;
    if let Some(shared) = shared_copy(store.folder()).await? {
        roll = store.share(shared).await?;
    }
    Ok((store, roll))
}

/// Appends an operator's event where no runner has the journal. A runner on another machine loses the
/// shared journal by it, and stops.
pub async fn record(store: &mut Store, roll: &mut Roll, event: Event, now: Timestamp) -> Result<Entry, Failure> {
    loop {
        let mut changed = roll.clone();
        let entry = Entry::new(now.max(roll.last_event), roll.id.clone(), event.clone());
        changed.apply(&entry.event, entry.at).map_err(|illegal| Failure::error(illegal.why))?;
        match store.append(std::slice::from_ref(&entry)).await {
            Err(AppendError::Overtaken) => *roll = store.catch_up().await?.ok_or_else(unexpected)?,
            result => return result.map(|()| *roll = changed).map(|()| entry).map_err(Failure::error),
        }
    }
}

/// Takes the journal's lock, or puts the request to the runner that has it.
pub async fn reach(folder: &Folder, request: &Request) -> Result<Reached, Failure> {
    ask_unless_free(folder, request, || Ok(folder.try_lock()?)).await
}

/// As the journal has it, whatever a runner knows besides.
pub async fn latest_roll(folder: &Folder) -> Result<Option<Roll>, Failure> {
    Ok(journal::latest_roll(folder, shared_copy(folder).await?.as_ref()).await?)
}

/// The runner's answer, or else the latest roll as the journal has it.
async fn read(folder: &Folder, request: &Request) -> Result<Reached<Option<Roll>>, Failure> {
    Ok(match ask_unless_free(folder, request, || Ok((!folder.is_locked()).then_some(()))).await? {
        Reached::Journal(()) => Reached::Journal(latest_roll(folder).await?),
        Reached::Runner(response) => Reached::Runner(response),
    })
}

/// A process that has the lock and does not answer is starting, or holds it only briefly, and is waited for.
async fn ask_unless_free<T>(
    folder: &Folder,
    request: &Request,
    if_free: impl Fn() -> Result<Option<T>, Failure>,
) -> Result<Reached<T>, Failure> {
    let patience = if matches!(request, Request::Status | Request::Paces) { PATIENCE_FOR_STATUS } else { PATIENCE };
    let keep_trying = async {
        loop {
            if let Some(free) = if_free()? {
                return Ok(Reached::Journal(free));
            }
            match socket::ask(folder.path(), request).await {
                Ok(Response::Refused(why)) => return Err(Failure::error(why)),
                Ok(response) => return Ok(Reached::Runner(response)),
                Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    };
    let silent = |_| {
        Failure::error(format!(
            "another process holds {} and does not answer; if it is stopped, continue or kill it",
            folder.path().display()
        ))
    };
    tokio::time::timeout(patience, keep_trying).await.map_err(silent)?
}

/// Fails with exit 5 if a runner has the journal.
pub async fn lock(folder: &Folder) -> Result<Lock, Failure> {
    match reach(folder, &Request::Status).await? {
        Reached::Journal(lock) => Ok(lock),
        Reached::Runner(Response::Status { runner, report, .. }) => {
            let roll = report
                .filter(|report| !report.status.is_final())
                .map_or("a roll".to_owned(), |report| format!("roll {}", report.roll));
            let cluster = &folder.cluster;
            Err(Failure::new(
                Exit::Busy,
                format!(
                    "{runner} is running {roll} of {cluster}; watch it with `noderoll status {cluster}`, or stop it with `noderoll pause {cluster}`"
                ),
            ))
        }
        Reached::Runner(_) => Err(unexpected()),
    }
}

pub async fn take(folder: &Folder) -> Result<(Store, Option<Roll>), Failure> {
    open(lock(folder).await?).await
}

/// The latest roll, if there has been one.
pub async fn report(folder: &Folder) -> Result<Option<Report>, Failure> {
    match read(folder, &Request::Status).await? {
        Reached::Journal(roll) => Ok(roll.map(|roll| Report::new(&roll, None, Timestamp::now()))),
        Reached::Runner(Response::Status { report, .. }) => Ok(report.map(|report| *report)),
        Reached::Runner(_) => Err(unexpected()),
    }
}

/// The settings of the roll, if it is unfinished.
pub async fn strategy_in_force(folder: &Folder) -> Result<Option<Strategy>, Failure> {
    Ok(match read(folder, &Request::Status).await? {
        Reached::Journal(roll) => roll.filter(|roll| !roll.status().is_final()).map(|roll| roll.standing_strategy()),
        Reached::Runner(Response::Status { report, strategy, .. }) => {
            strategy.filter(|_| report.is_some_and(|report| !report.status.is_final())).map(|strategy| *strategy)
        }
        Reached::Runner(_) => return Err(unexpected()),
    })
}

pub async fn paces(folder: &Folder) -> Result<Paces, Failure> {
    match read(folder, &Request::Paces).await? {
        Reached::Journal(roll) => Ok(roll.as_ref().map(estimate::paces).unwrap_or_default()),
        Reached::Runner(Response::Paces(paces)) => Ok(paces),
        Reached::Runner(_) => Err(unexpected()),
    }
}

/// Every event, checked, as it is stored. A runner is never asked for it, so a reader cannot hold up a roll.
pub async fn history(folder: &Folder) -> Result<Vec<String>, Failure> {
    let shared = if journal::is_whole_on_disk(folder) { None } else { shared_copy(folder).await? };
    Ok(journal::history(folder, shared.as_ref()).await?)
}

pub fn no_roll(folder: &Folder) -> Failure {
    Failure::error(format!(
        "the journal of {0} holds no roll; start one with `noderoll roll {0} --yes`",
        folder.cluster
    ))
}

pub fn unexpected() -> Failure {
    Failure::error("the runner gave an answer to another question; use the same version of noderoll as it does")
}
