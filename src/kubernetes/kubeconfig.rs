//! Builds a client from a kubeconfig, or from the pod's service account.
//!
//! A kubeconfig is outside input that holds secrets. No mistake in it may crash the process, and no
//! error may quote a token or a password.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Once;

use http::HeaderValue;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use secrecy::ExposeSecret;

use super::errors::{Failure, ILLEGAL_TOKEN};
use super::transport;
use crate::ports::with_causes;
use crate::roll::text::list;

#[derive(Clone, Debug, Default)]
pub struct KubeSource {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Overrides the context's API server address.
    pub server: Option<String>,
    /// Used where no context is asked for, if the kubeconfig has it.
    pub preferred_context: Option<String>,
}

/// Returns the client, and the context that it uses, which is absent inside a pod.
pub async fn build_client(source: &KubeSource) -> Result<(Client, Option<String>), String> {
    let (config, context) = load_config(source).await?;
    let client = tokio::task::spawn_blocking(|| new_client(config)).await.map_err(|error| error.to_string())?;
    Ok((client.map_err(|error| format!("cannot set up the Kubernetes client: {error}"))?, context))
}

async fn load_config(source: &KubeSource) -> Result<(Config, Option<String>), String> {
    let read = source.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let unspecified = source.kubeconfig.is_none()
        && source.context.is_none()
        && std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty());
    let (mut config, context) = match read {
        Ok(file) => from_file(file, source).await?,
        Err(error) => (Config::incluster().ok().filter(|_| unspecified).ok_or_else(|| unusable(&error))?, None),
    };
    if let Some(server) = &source.server {
        config.cluster_url = server.parse().map_err(|error| format!("cannot use --api-server: {error}"))?;
    }
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        return Err(
            "the API server's address must begin with https://; mend the kubeconfig or pass --api-server".to_owned()
        );
    }
    // A retried eviction could land after a pause, and would hide what blocks it.
    config.default_retry = false;
    Ok((config, context))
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

/// Trims the token, as kubectl does a token file's, and refuses one that no HTTP header can hold.
fn trim_token(user: &mut AuthInfo) -> Result<(), Failure> {
    let untrimmed_file = || std::fs::read_to_string(user.token_file.as_ref()?).ok().filter(|text| text.trim() != text);
    // kube reads a token file again every minute, but cannot trim it. Such a token is passed inline
    // instead, and is read again when the server rejects it.
    let Some(token) = user.token.as_ref().map(|token| token.expose_secret().to_owned()).or_else(untrimmed_file) else {
        return Ok(());
    };
    HeaderValue::from_str(token.trim()).map_err(|_| Failure::NoCredentials(ILLEGAL_TOKEN.to_owned()))?;
    user.token = Some(token.trim().into());
    Ok(())
}

/// Blocks while a credential plugin runs, which may wait for a person.
///
/// kube runs the plugin itself, so its token cannot be checked first. If that token has no expiry and
/// is illegal in a header, kube panics. That one panic is silenced here and becomes an error.
fn new_client(mut config: Config) -> Result<Client, Failure> {
    thread_local!(static IS_RUNNING_PLUGIN: Cell<bool> = const { Cell::new(false) });
    static SILENCE: Once = Once::new();
    trim_token(&mut config.auth_info)?;
    if config.auth_info.exec.is_none() && config.auth_info.auth_provider.is_none() {
        return Ok(transport::client(config)?);
    }
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_RUNNING_PLUGIN.get() {
                report(panic);
            }
        }));
    });
    IS_RUNNING_PLUGIN.set(true);
    let client = panic::catch_unwind(AssertUnwindSafe(|| transport::client(config)));
    IS_RUNNING_PLUGIN.set(false);
    Ok(client.map_err(|_| Failure::NoCredentials(ILLEGAL_TOKEN.to_owned()))??)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// Asks for `/` with a kubeconfig of this cluster and user.
    async fn get(cluster: Value, user: Value) -> Result<String, String> {
        let kubeconfig = json!({
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": user}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let source = KubeSource { kubeconfig: Some(file.path().into()), ..KubeSource::default() };
        let (mut config, _) = load_config(&source).await?;
        // Whatever proxy the environment of this test names or exempts.
        config.proxy_url = cluster["proxy-url"].as_str().and_then(|url| url.parse().ok());
        let client = new_client(config).map_err(|error| error.to_string())?;
        let reply = client.request_text(http::Request::get("/").body(Vec::new()).unwrap()).await;
        reply.map_err(|error| Failure::from(error).to_string())
    }

    fn plugin(status: Value) -> Value {
        let credential = json!({"kind": "ExecCredential", "status": status}).to_string();
        json!({"exec": {"command": "printf", "args": ["%s", credential], "interactiveMode": "Never"}})
    }

    #[tokio::test]
    async fn a_token_is_trimmed_or_refused_wherever_it_comes_from() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cluster = json!({"server": format!("http://{}", server.local_addr().unwrap())});
        let echo = async |headers: http::HeaderMap| headers["authorization"].to_str().unwrap().to_owned();
        tokio::spawn(axum::serve(server, axum::Router::new().fallback(echo)).into_future());
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            std::fs::write(folder.path().join(name), text).unwrap();
            json!({"tokenFile": folder.path().join(name)})
        };

        for user in [json!({"token": "s3cret\n"}), file("a", "s3cret\r\n"), plugin(json!({"token": "s3cret"}))] {
            assert_eq!(get(cluster.clone(), user).await.unwrap(), "Bearer s3cret");
        }
        let illegal = [
            json!({"token": "s3cret\ns3cret"}),
            json!({"token": "s3cret\u{0}"}),
            file("b", "s3cret\ns3cret"),
            plugin(json!({"token": "s3cret\n"})),
            plugin(json!({"token": "s3cret\n", "expirationTimestamp": "2999-01-01T00:00:00Z"})),
        ];
        for user in illegal {
            let error = get(cluster.clone(), user).await.unwrap_err();
            assert!(error.contains(ILLEGAL_TOKEN) && !error.contains("s3cret"), "{error}");
        }
    }

    #[tokio::test]
    async fn no_error_quotes_the_password_of_a_proxy_or_a_server() {
        // Bound and not listening, so it refuses every connection.
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = closed.local_addr().unwrap();
        let cases = [
            ("proxy-url", "socks4://me:s3cret@", "the proxy's URL must begin with"),
            ("proxy-url", "me:s3cret@", "the proxy's URL must begin with"),
            ("proxy-url", "http://me:s3cret x@", "proxy url"),
            ("proxy-url", "http://me:s3cret@", "cannot connect"),
            ("proxy-url", "socks5://me:s3cret@", "cannot connect"),
            ("server", "http://me:s3cret@", "cannot connect"),
            ("server", "me:s3cret@", "must begin with https://"),
        ];
        for (key, start, expected) in cases {
            let mut cluster = json!({"server": format!("http://{address}")});
            cluster[key] = json!(format!("{start}{address}"));
            let error = get(cluster, json!({})).await.unwrap_err();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{start}: {error}");
        }
    }
}
