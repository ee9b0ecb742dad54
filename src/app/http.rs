//! The settings of every HTTP client, for `--server` and for webhooks. A webhook's URL is its secret, so no
//! error quotes a URL, and no redirect can take a request or its token elsewhere.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

use crate::ports::with_causes;

/// It obeys HTTPS_PROXY, HTTP_PROXY and NO_PROXY, unless `adjust` says otherwise.
pub fn client(timeout: Duration, adjust: fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    // This fails only if it has been done already. kube and the AWS SDK use ring too.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but a process must have one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || adjust(Client::builder().timeout(timeout).redirect(Policy::none()));
    // A machine with no root certificates can still speak plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(describe)
}

pub fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_error_gives_its_cause_and_not_the_url() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let client = client(Duration::from_secs(60), ClientBuilder::no_proxy).unwrap();
        let error = client.post(format!("https://user:secret@{closed}/secret?secret")).send().await.unwrap_err();
        let text = describe(error);
        assert!(text.contains("refused") && !text.contains("secret"), "{text}");
    }
}
