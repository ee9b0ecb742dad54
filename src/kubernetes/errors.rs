//! Classifies a failed call to the API server by what the caller may conclude from it.
//!
//! A call counts as not applied only on evidence: the reply's Status, or the type of the client's error.

use kube::client::AuthError;
use kube::core::Status;

use crate::ports::{EffectError, causes, connect_failure, with_causes};
use crate::roll::read::ReadError;
use crate::roll::text::without_userinfo;

pub const ILLEGAL_TOKEN: &str = "the token has a line break or another character that HTTP forbids; mend the kubeconfig, its token file or its plugin";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{} (HTTP {})", .0.message.trim(), .0.code)]
    Status(Box<Status>),
    #[error("no credentials: {0}")]
    NoCredentials(String),
    /// The request never left this machine.
    #[error("{0}")]
    NotSent(String),
    /// No usable reply came, so the request may or may not have had its effect.
    #[error("{0}")]
    NoReply(String),
}

impl Failure {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_unauthenticated(&self) -> bool {
        matches!(self, Self::NoCredentials(_)) || self.code() == Some(401)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let Some(auth) = causes(&error).find_map(|cause| cause.downcast_ref()) {
            return Self::NoCredentials(without_secrets(auth));
        }
        match error {
            kube::Error::Api(status) => Self::Status(status),
            // kube's message quotes the URL, which may be too malformed to find the password in.
            kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => Self::NotSent(
                "the proxy's URL must begin with http://, https:// or socks5://; mend the kubeconfig's proxy-url or HTTPS_PROXY"
                    .to_owned(),
            ),
            _ => connect_failure(&error).map_or_else(|| Self::NoReply(with_causes(&error)), Self::NotSent),
        }
    }
}

/// kube's own messages quote the plugin's environment and output, which may hold a token.
fn without_secrets(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            let stderr = String::from_utf8_lossy(&out.stderr);
            format!(
                "the kubeconfig's credential plugin failed ({}): {}",
                out.status,
                stderr.trim().lines().last().unwrap_or_default()
            )
        }
        AuthError::AuthExecParse(_) => "the kubeconfig's credential plugin did not print an ExecCredential".to_owned(),
        AuthError::InvalidBearerToken(_) => ILLEGAL_TOKEN.to_owned(),
        other => without_userinfo(&other.to_string()),
    }
}

impl From<Failure> for ReadError {
    fn from(failure: Failure) -> Self {
        match failure.code() {
            Some(403) => Self::Denied(format!("{failure}; docs/rbac.yaml has what noderoll needs")),
            Some(429) => Self::Throttled(failure.to_string()),
            _ if failure.is_unauthenticated() => Self::Denied(failure.to_string()),
            _ => Self::Unavailable(failure.to_string()),
        }
    }
}

impl From<Failure> for EffectError {
    fn from(failure: Failure) -> Self {
        let cause = failure.to_string();
        match (&failure, failure.code()) {
            // If the credentials stay bad, the reads halt the roll and say so.
            (Failure::NotSent(_) | Failure::NoCredentials(_), _) | (_, Some(401 | 409 | 429)) => {
                Self::NotApplied(cause)
            }
            (_, Some(400..500)) => Self::Refused(cause),
            _ => Self::Unknown(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_in_a_message_do_not_make_a_call_count_as_not_sent() {
        let error = kube::Error::Service("client error (Connect): no credentials".into());
        assert!(matches!(Failure::from(error).into(), EffectError::Unknown(_)));
        let error = kube::Error::Service(Box::new(AuthError::ExecPluginFailed));
        assert!(matches!(Failure::from(error).into(), EffectError::NotApplied(_)));
    }
}
