//! Makes calls to the API server, each with a deadline.
//!
//! A roll can outlast its credentials, so a call that is rejected for them makes the client load them again.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::errors::Failure;
use super::kubeconfig::{KubeSource, build_client};

/// Small, because the memory that a page takes while it is parsed stays with the process.
const PAGE_SIZE: u32 = 250;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const BETWEEN_RELOADS: Duration = Duration::from_secs(2);

pub trait Listable: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug> Listable for K {}

pub struct Connection {
    source: KubeSource,
    client: Arc<Mutex<Client>>,
    reloading: Mutex<Option<JoinHandle<()>>>,
}

impl Connection {
    pub async fn open(mut source: KubeSource) -> Result<Self, String> {
        let (client, context) = build_client(&source).await?;
        // Switching the current context in another terminal must not move a running roll.
        source.context = context;
        Ok(Self { source, client: Arc::new(Mutex::new(client)), reloading: Mutex::default() })
    }

    #[cfg(test)]
    pub fn through(client: Client) -> Self {
        Self { source: KubeSource::default(), client: Arc::new(Mutex::new(client)), reloading: Mutex::default() }
    }

    pub fn context(&self) -> Option<&str> {
        self.source.context.as_deref()
    }

    pub fn client(&self) -> Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn call<T>(&self, request: impl AsyncFnOnce(Client) -> kube::Result<T>) -> Result<T, Failure> {
        self.within(CALL_TIMEOUT, request(self.client())).await
    }

    /// kube has no deadline of its own for a reply.
    async fn within<T>(&self, limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let reply = tokio::time::timeout(limit, call).await;
        let result = reply.map_err(|_| Failure::NoReply(format!("no reply in {limit:?}")))?.map_err(Failure::from);
        if result.as_ref().is_err_and(Failure::is_unauthenticated) {
            self.reload();
        }
        result
    }

    /// Reads a page at a time, so that no whole list is ever held. `fields` is a field selector.
    pub async fn list<K: Listable>(&self, fields: &str, each: impl FnMut(K)) -> Result<(), Failure> {
        self.list_within(CALL_TIMEOUT, ListParams::default().fields(fields), each).await.map(drop)
    }

    /// As `list`, with a time limit for each page. Returns the list's resourceVersion.
    pub async fn list_within<K: Listable>(
        &self,
        limit: Duration,
        selectors: ListParams,
        mut each: impl FnMut(K),
    ) -> Result<Option<String>, Failure> {
        let mut params = selectors.limit(PAGE_SIZE);
        loop {
            let page = self.within(limit, Api::<K>::all(self.client()).list(&params)).await?;
            page.items.into_iter().for_each(&mut each);
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(page.metadata.resource_version),
            }
        }
    }

    /// Builds the client again, because kube refreshes neither a client certificate nor a token that
    /// has no expiry. It runs as a task of its own, since the caller that failed is usually dropped.
    fn reload(&self) {
        let mut reloading = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
        if reloading.as_ref().is_none_or(JoinHandle::is_finished) {
            let (source, shared) = (self.source.clone(), self.client.clone());
            *reloading = Some(tokio::spawn(async move {
                if let Ok((client, _)) = build_client(&source).await {
                    *shared.lock().unwrap_or_else(PoisonError::into_inner) = client;
                }
                tokio::time::sleep(BETWEEN_RELOADS).await;
            }));
        }
    }
}
