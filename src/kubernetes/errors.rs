//! What a failed call to the API server lets the caller conclude.

use kube::client::AuthError;
use kube::core::Status;

use crate::ports::{EffectError, with_causes};
use crate::roll::world::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{} (HTTP {})", .0.message.trim(), .0.code)]
    Status(Box<Status>),
    #[error("no credentials: {0}")]
    NoCredentials(String),
    #[error("{0}")]
    NotSent(String),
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
        let auth = match &error {
            kube::Error::Auth(auth) => Some(auth),
            kube::Error::Service(inner) => inner.downcast_ref::<AuthError>(),
            _ => None,
        };
        if let Some(auth) = auth {
            return Self::NoCredentials(without_secrets(auth));
        }
        let cause = with_causes(&error);
        match error {
            kube::Error::Api(status) => Self::Status(status),
            _ if cause.contains("(Connect)") => {
                Self::NotSent(format!("cannot connect: {}", cause.rsplit("(Connect): ").next().unwrap_or_default()))
            }
            _ => Self::NoReply(cause),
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
        other => other.to_string(),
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
