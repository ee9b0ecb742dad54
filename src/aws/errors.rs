//! Classifies a failed AWS call by what the caller may conclude from it.
//!
//! The dangerous mistake is to take "it may have happened" for "it did not happen". So a failure counts
//! as not applied only on evidence: an error code from AWS, or the type of the SDK's error.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ConnectorError, ErrorMetadata, ProvideErrorMetadata, SdkError};

use crate::ports::{EffectError, causes, connect_failure, with_causes};
use crate::roll::read::ReadError;

const BAD_CREDENTIALS: [&str; 9] = [
    "InvalidAccessKeyId",
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "MissingAuthenticationToken",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
const FORBIDDEN: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
pub const THROTTLED: [&str; 6] = [
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
];
const BUSY: [&str; 4] = ["RequestTimeout", "ResourceContention", "ScalingActivityInProgress", "SlowDown"];

#[derive(Debug)]
pub struct Failure {
    kind: Kind,
    code: String,
    message: String,
}

#[derive(Debug, PartialEq)]
enum Kind {
    BadCredentials,
    Forbidden,
    /// Turned away before it had any effect.
    TryLater,
    /// No connection could be made.
    NotSent,
    /// AWS understood the request and rejected it.
    Invalid,
    /// It may or may not have had its effect.
    NoAnswer,
}

impl Failure {
    /// The reply began and did not end.
    pub fn cut_off(call: &str, error: &dyn Error) -> Self {
        Self { kind: Kind::NoAnswer, code: String::new(), message: format!("{call}: {}", with_causes(error)) }
    }

    /// The resource that the call names does not exist. Each service has its own codes for that.
    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound")
    }

    /// Asking again would get the same answer.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, Kind::Forbidden | Kind::Invalid)
    }

    pub fn is_forbidden(&self) -> bool {
        self.kind == Kind::Forbidden
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.kind, Kind::Forbidden | Kind::BadCredentials)
    }

    /// The other side is there, and asks for patience.
    pub fn is_passing(&self) -> bool {
        self.kind == Kind::TryLater
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn code(&self) -> &str {
        &self.code
    }
}

pub trait Named<T> {
    /// Classifies the error, and puts the IAM name of the call in its message.
    fn named(self, call: &str) -> Result<T, Failure>;
}

impl<T, E: ProvideErrorMetadata + Error + 'static> Named<T> for Result<T, SdkError<E>> {
    fn named(self, call: &str) -> Result<T, Failure> {
        self.map_err(|error| {
            let code = error.code().unwrap_or_default().to_owned();
            let (kind, cause) = match &error {
                SdkError::ServiceError(reply) => {
                    let status = reply.raw().status().as_u16();
                    // A signature error goes on to quote the request, session token included.
                    let message = error.message().and_then(|message| message.lines().next()).unwrap_or_default();
                    (
                        of_reply(&code, status),
                        if code.is_empty() { format!("HTTP {status}") } else { format!("{code}: {message}") },
                    )
                }
                other => without_reply(other),
            };
            Failure { kind, code, message: format!("{call}: {cause}") }
        })
    }
}

fn of_reply(code: &str, status: u16) -> Kind {
    match status {
        _ if BAD_CREDENTIALS.contains(&code) => Kind::BadCredentials,
        _ if FORBIDDEN.contains(&code) => Kind::Forbidden,
        _ if THROTTLED.contains(&code) || BUSY.contains(&code) => Kind::TryLater,
        429 => Kind::TryLater,
        400..500 if status != 408 => Kind::Invalid,
        _ => Kind::NoAnswer,
    }
}

/// Credentials come first: fetching them makes calls of its own, which can fail to connect.
fn without_reply(error: &(dyn Error + 'static)) -> (Kind, String) {
    if let Some(credentials) = causes(error).find(|cause| cause.is::<CredentialsError>()) {
        // Later lines may quote the credentials file.
        let cause = with_causes(credentials);
        let cause = cause.lines().next().unwrap_or_default();
        match causes(credentials).find_map(passing_trouble) {
            Some(kind) => (kind, format!("no credentials for now ({cause})")),
            None => (Kind::BadCredentials, format!("no usable credentials ({cause})")),
        }
    } else if let Some(cause) = connect_failure(error) {
        (Kind::NotSent, cause)
    } else {
        (Kind::NoAnswer, with_causes(error))
    }
}

/// STS being busy or away says nothing against the credentials that it was asked for.
fn passing_trouble(cause: &(dyn Error + 'static)) -> Option<Kind> {
    match cause.downcast_ref::<ErrorMetadata>().and_then(ErrorMetadata::code) {
        Some(code) if THROTTLED.contains(&code) => Some(Kind::TryLater),
        Some("InternalFailure" | "ServiceUnavailable") => Some(Kind::NotSent),
        _ => {
            let has_timed_out = matches!(cause.downcast_ref(), Some(CredentialsError::ProviderTimedOut(_)));
            (has_timed_out || cause.is::<ConnectorError>()).then_some(Kind::NotSent)
        }
    }
}

impl From<Failure> for ReadError {
    fn from(Failure { kind, message, .. }: Failure) -> Self {
        match kind {
            Kind::BadCredentials => Self::Denied(message),
            Kind::Forbidden => Self::Denied(format!("{message}; docs/iam-policy.json has what noderoll needs")),
            Kind::TryLater => Self::Throttled(message),
            Kind::NotSent | Kind::Invalid | Kind::NoAnswer => Self::Unavailable(message),
        }
    }
}

impl From<Failure> for EffectError {
    fn from(Failure { kind, message, .. }: Failure) -> Self {
        match kind {
            // If the credentials stay bad, the reads halt the roll and say so.
            Kind::BadCredentials | Kind::TryLater | Kind::NotSent => Self::NotApplied(message),
            Kind::Forbidden | Kind::Invalid => Self::Refused(message),
            Kind::NoAnswer => Self::Unknown(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::config::retry::RetryConfig;
    use aws_sdk_autoscaling::config::{BehaviorVersion, Credentials, ProvideCredentials, Region};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn keys() -> Credentials {
        Credentials::new("test", "test", None, None, "test")
    }

    async fn call(url: &str, credentials: impl ProvideCredentials + 'static) -> Failure {
        let config = aws_sdk_autoscaling::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .region(Region::new("us-east-1"))
            .endpoint_url(url)
            .retry_config(RetryConfig::disabled())
            .credentials_provider(credentials);
        let client = aws_sdk_autoscaling::Client::from_conf(config.build());
        client.describe_auto_scaling_groups().send().await.named("autoscaling:DescribeAutoScalingGroups").unwrap_err()
    }

    /// Calls a server that reads the request, sends `reply` and hangs up.
    async fn answered_with(reply: String) -> Failure {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let serve = async {
            let (mut stream, _) = server.accept().await.unwrap();
            stream.read_u8().await.unwrap();
            stream.write_all(reply.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            drop(stream.read_to_end(&mut Vec::new()).await);
        };
        tokio::join!(call(&url, keys()), serve).0
    }

    #[tokio::test]
    async fn a_reply_is_classified_by_its_code_and_not_by_its_words() {
        let replies = [
            (400, "Throttling", Kind::TryLater),
            (403, "ExpiredToken", Kind::BadCredentials),
            (403, "AccessDenied", Kind::Forbidden),
            (400, "ValidationError", Kind::Invalid),
            (500, "InternalFailure", Kind::NoAnswer),
        ];
        for (status, code, kind) in replies {
            let error =
                format!("<Error><Code>{code}</Code><Message>credential (Connect): Throttling</Message></Error>");
            let reply = format!("HTTP/1.1 {status} No\r\n\r\n<ErrorResponse>{error}</ErrorResponse>");
            assert_eq!(answered_with(reply).await.kind, kind, "{code}");
        }
        assert_eq!(answered_with(String::new()).await.kind, Kind::NoAnswer);
    }

    #[tokio::test]
    async fn a_call_that_was_never_sent_is_told_by_the_type_of_its_error() {
        // Bound and not listening, so it refuses every connection.
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = closed.local_addr().unwrap();
        let refused = call(&format!("http://{address}"), keys()).await;
        assert!(refused.kind == Kind::NotSent && refused.message.contains("cannot connect"), "{refused:?}");

        let expired = async || Err(CredentialsError::provider_error("log in again\nsecret"));
        let provider = aws_credential_types::credential_fn::provide_credentials_fn(expired);
        let denied = call(&format!("http://{address}"), provider).await;
        assert!(denied.kind == Kind::BadCredentials && denied.message.ends_with("log in again)"), "{denied:?}");

        let malformed = call(&format!("ftp://me:s3/cret@{address}/credential"), keys()).await;
        assert!(malformed.kind != Kind::BadCredentials && !malformed.message.contains("cret"), "{malformed:?}");
    }
}
