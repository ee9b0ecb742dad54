//! Lists and watches one kind of object, and proves on demand that the watch has caught up.
//!
//! A watch that delivers nothing looks the same whether nothing has changed or its connection has
//! stalled. So `catch_up` asks the server for its current resourceVersion and resumes the watch
//! with a timeout of one second. Either an event reaches that version, or the server ends the
//! stream on time with nothing to send. Both prove that no earlier change is still on its way.
//!
//! kube's own watcher cannot do this: it hides the version, and reports a cut stream as a clean end.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::{ObjectList, Request};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, Listable};
use super::errors::Failure;
use crate::ports::with_causes;

const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// An ordinary watch is renewed this often.
const WATCH_SECONDS: u32 = 60;
/// The shortest timeout that the API takes.
const CATCH_UP_SECONDS: u32 = 1;
/// A stream that is past its timeout, and has sent nothing for this long, is silent.
const SILENCE: Duration = Duration::from_secs(4);

pub trait Kind: Listable + Send + Sync + 'static {
    /// As messages name them.
    const PLURAL: &'static str;
    const IS_NAMESPACED: bool;
    /// A label selector, where only some objects matter.
    const LABELS: &'static str = "";
}

pub enum Change<K> {
    Put(K),
    Remove(K),
}

/// Why a watch can no longer be trusted.
pub enum WatchError {
    /// No event was lost, so the watch can resume where it stopped.
    Stalled(Failure),
    /// Only a new list mends this.
    Broken(Failure),
}

impl From<Failure> for WatchError {
    fn from(failure: Failure) -> Self {
        Self::Broken(failure)
    }
}

/// How one stream of events ended.
enum End {
    /// The server closed it at its timeout.
    OnTime,
    /// An event had the version that the caller was waiting for.
    Reached,
    /// A proxy dropped it, or the server closed it early.
    Cut(String),
}

pub struct Watch<K> {
    connection: Arc<Connection>,
    /// Every change up to this resourceVersion has been delivered.
    version: u128,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind> Watch<K> {
    /// Gives every object to `each`. The watch goes on from that list.
    pub async fn list(connection: &Arc<Connection>, each: impl FnMut(K)) -> Result<Self, Failure> {
        let version =
            parse_version(connection.list_within(PAGE_TIMEOUT, ListParams::default().labels(K::LABELS), each).await?)?;
        Ok(Self { connection: connection.clone(), version, kind: PhantomData })
    }

    pub async fn may_list(connection: &Connection) -> bool {
        connection.call(async |client| Api::<K>::all(client).list(&ListParams::default().limit(1)).await).await.is_ok()
    }

    /// Delivers changes until a stream is cut, which is no error. It may be cancelled at any point.
    pub async fn follow(&mut self, mut apply: impl FnMut(Change<K>)) -> Result<(), WatchError> {
        while let End::OnTime = self.stream(WATCH_SECONDS, u128::MAX, &mut apply).await? {}
        Ok(())
    }

    /// Returns once every change made before the call has been delivered.
    pub async fn catch_up(&mut self, mut apply: impl FnMut(Change<K>)) -> Result<(), WatchError> {
        let current = self.current_version().await?;
        if current < self.version {
            let cause = format!("the version of its {} has gone back, as after a restore of etcd", K::PLURAL);
            return Err(Failure::NoReply(cause).into());
        }
        while self.version < current {
            let mut is_empty = true;
            let note = |change| {
                is_empty = false;
                apply(change);
            };
            match self.stream(CATCH_UP_SECONDS, current, note).await? {
                End::OnTime if is_empty => break,
                // The timeout may have come in the middle of a backlog.
                End::OnTime | End::Reached => {}
                End::Cut(cause) => return Err(Self::stalled(&format!("was cut off: {cause}"))),
            }
        }
        Ok(())
    }

    /// A list that selects one name costs the server one lookup, and carries the version of all objects.
    async fn current_version(&self) -> Result<u128, Failure> {
        let path = K::url_path(&(), K::IS_NAMESPACED.then_some("default"));
        let request = Request::new(path).list(&ListParams::default().fields("metadata.name=noderoll"));
        let read = async |client: kube::Client| {
            client.request::<ObjectList<K>>(request.map_err(kube::Error::BuildRequest)?).await
        };
        parse_version(self.connection.call(read).await?.metadata.resource_version)
    }

    /// One watch request, which the server is asked to end after `seconds`.
    async fn stream(&mut self, seconds: u32, until: u128, mut apply: impl FnMut(Change<K>)) -> Result<End, WatchError> {
        let lasts = Duration::from_secs(seconds.into());
        let started = Instant::now();
        let deadline = || Instant::now().max(started + lasts) + SILENCE;
        let silent = |_| Self::stalled("has gone silent; a proxy in between may be holding it up");

        let params = WatchParams::default().labels(K::LABELS).timeout(seconds);
        let request = Request::new(K::url_path(&(), None)).watch(&params, &self.version.to_string());
        let request = request.map_err(|error| Failure::from(kube::Error::BuildRequest(error)))?;
        let client = self.connection.client();
        let body = timeout_at(deadline(), client.request_stream(request)).await.map_err(silent)?;
        let mut lines = pin!(body.map_err(Failure::from)?.lines());
        while self.version < until {
            match timeout_at(deadline(), lines.next()).await.map_err(silent)? {
                Some(Ok(line)) => self.deliver(&line, &mut apply)?,
                Some(Err(error)) => return Ok(End::Cut(with_causes(&error))),
                // The margin is for a server whose clock runs faster than ours.
                None if started.elapsed() < lasts.mul_f32(0.9) => return Ok(End::Cut("it ended early".to_owned())),
                None => return Ok(End::OnTime),
            }
        }
        Ok(End::Reached)
    }

    fn deliver(&mut self, line: &str, mut apply: impl FnMut(Change<K>)) -> Result<(), Failure> {
        let (version, change) = match serde_json::from_str::<WatchEvent<K>>(line).map_err(kube::Error::SerdeError)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                (object.resource_version(), Some(Change::Put(object)))
            }
            WatchEvent::Deleted(object) => (object.resource_version(), Some(Change::Remove(object))),
            WatchEvent::Bookmark(bookmark) => (Some(bookmark.metadata.resource_version), None),
            WatchEvent::Error(status) => return Err(Failure::Status(status)),
        };
        self.version = parse_version(version)?;
        change.into_iter().for_each(&mut apply);
        Ok(())
    }

    fn stalled(how: &str) -> WatchError {
        WatchError::Stalled(Failure::NoReply(format!("the watch of its {} {how}", K::PLURAL)))
    }
}

/// The versions of one built-in kind are whole numbers that only grow.
fn parse_version(version: Option<String>) -> Result<u128, Failure> {
    let number = version.and_then(|version| version.parse().ok());
    number.ok_or_else(|| Failure::NoReply("it sent a resourceVersion that is not a number".to_owned()))
}
