//! Finding the API server, and keeping the credentials for it fresh.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::errors::Failure;
use crate::ports::with_causes;
use crate::roll::describe::list;

/// Small, because the memory that a page takes while it is parsed stays with the process.
const PAGE_SIZE: u32 = 250;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const BETWEEN_RELOADS: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct KubeSource {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Instead of the one that the context names.
    pub server: Option<String>,
    /// Used where no context is asked for, if the kubeconfig has it.
    pub preferred_context: Option<String>,
}

pub trait Listable: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug> Listable for K {}

pub struct Connection {
    source: KubeSource,
    client: Arc<Mutex<Client>>,
    reloading: Mutex<Option<JoinHandle<()>>>,
}

impl Connection {
    pub async fn open(mut source: KubeSource) -> Result<Self, String> {
        let (client, context) = build(&source).await?;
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
        self.list_within(CALL_TIMEOUT, fields, each).await.map(drop)
    }

    /// As `list`, with a time limit for each page. Returns the list's resourceVersion.
    pub async fn list_within<K: Listable>(
        &self,
        limit: Duration,
        fields: &str,
        mut each: impl FnMut(K),
    ) -> Result<Option<String>, Failure> {
        let mut params = ListParams::default().fields(fields).limit(PAGE_SIZE);
        loop {
            let page = self.within(limit, Api::<K>::all(self.client()).list(&params)).await?;
            page.items.into_iter().for_each(&mut each);
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(page.metadata.resource_version),
            }
        }
    }

    /// kube refreshes no client certificate, and no token that names no expiry.
    /// In a task of its own, because a caller that has failed is usually dropped.
    fn reload(&self) {
        let mut reloading = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
        if reloading.as_ref().is_none_or(JoinHandle::is_finished) {
            let (source, shared) = (self.source.clone(), self.client.clone());
            *reloading = Some(tokio::spawn(async move {
                if let Ok((client, _)) = build(&source).await {
                    *shared.lock().unwrap_or_else(PoisonError::into_inner) = client;
                }
                tokio::time::sleep(BETWEEN_RELOADS).await;
            }));
        }
    }
}

async fn build(source: &KubeSource) -> Result<(Client, Option<String>), String> {
    let read = source.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let unspecified = source.kubeconfig.is_none()
        && source.context.is_none()
        && std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty());
    let (mut config, context) = match read {
        Ok(file) => from_file(file, source).await?,
        Err(error) => (Config::incluster().ok().filter(|_| unspecified).ok_or_else(|| unusable(&error))?, None),
    };
    if let Some(server) = &source.server {
        config.cluster_url = server.parse().map_err(|error| format!("cannot use --api-server {server}: {error}"))?;
    }
    // A retried eviction could land after a pause, and would hide what blocks it.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // This runs the credential plugin, which may wait for a person.
    let client =
        tokio::task::spawn_blocking(move || Client::try_from(config)).await.map_err(|error| error.to_string())?;
    let client = client.map_err(|error| format!("cannot set up the Kubernetes client: {}", Failure::from(error)))?;
    Ok((client, context))
}

async fn from_file(file: Kubeconfig, source: &KubeSource) -> Result<(Config, Option<String>), String> {
    let has = |name: &String| file.contexts.iter().any(|context| context.name == *name);
    let chosen =
        source.context.clone().or(source.preferred_context.clone().filter(has)).or(file.current_context.clone());
    if !chosen.as_ref().is_some_and(has) {
        let problem = chosen.map_or("no current context".to_owned(), |name| format!("no context \"{name}\""));
        return Err(format!(
            "the kubeconfig has {problem}; pass --context one of: {}",
            list(file.contexts.iter().map(|context| &context.name))
        ));
    }
    let options = KubeConfigOptions { context: chosen.clone(), ..KubeConfigOptions::default() };
    Ok((Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(&error))?, chosen))
}

fn unusable(error: &KubeconfigError) -> String {
    // A parse error goes on to quote the file, which holds credentials.
    let cause = with_causes(error);
    format!(
        "cannot use the kubeconfig: {}; set KUBECONFIG or pass --kubeconfig",
        cause.lines().next().unwrap_or_default()
    )
}
