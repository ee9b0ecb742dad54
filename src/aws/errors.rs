//! What a failed AWS call lets the caller conclude.

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::ports::{EffectError, with_causes};
use crate::roll::world::ReadError;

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
const TRY_LATER: [&str; 8] = [
    "RequestTimeout",
    "SlowDown",
    "RequestLimitExceeded",
    "RequestThrottled",
    "ResourceContention",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
];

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
    NotSent,
    Invalid,
    NoAnswer,
}

impl Failure {
    /// The reply began and did not end.
    pub fn cut_off(call: &str, error: &dyn std::error::Error) -> Self {
        Self { kind: Kind::NoAnswer, code: String::new(), message: format!("{call}: {}", with_causes(error)) }
    }

    /// Whatever it names does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound")
    }

    /// Asking again would get the same answer.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, Kind::Forbidden | Kind::Invalid)
    }

    pub fn code(&self) -> &str {
        &self.code
    }
}

pub trait Named<T> {
    /// Classifies the error, and puts the IAM name of the call in its message.
    fn named(self, call: &str) -> Result<T, Failure>;
}

impl<T, E: ProvideErrorMetadata + std::error::Error + 'static> Named<T> for Result<T, SdkError<E>> {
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
                other => of_silence(with_causes(other), other),
            };
            Failure { kind, code, message: format!("{call}: {cause}") }
        })
    }
}

fn of_reply(code: &str, status: u16) -> Kind {
    match status {
        _ if BAD_CREDENTIALS.contains(&code) => Kind::BadCredentials,
        _ if FORBIDDEN.contains(&code) => Kind::Forbidden,
        _ if TRY_LATER.contains(&code) => Kind::TryLater,
        429 => Kind::TryLater,
        400..500 if status != 408 => Kind::Invalid,
        _ => Kind::NoAnswer,
    }
}

fn of_silence<E>(cause: String, error: &SdkError<E>) -> (Kind, String) {
    let is_transport = matches!(error, SdkError::DispatchFailure(failure) if failure.is_io() || failure.is_timeout());
    if !is_transport && cause.to_lowercase().contains("credential") {
        let detail =
            cause.strip_prefix("dispatch failure: other: ").unwrap_or(&cause).lines().next().unwrap_or_default();
        (Kind::BadCredentials, format!("no usable credentials ({detail})"))
    } else if let Some((_, reason)) = cause.split_once("(Connect): ") {
        (Kind::NotSent, format!("cannot connect: {reason}"))
    } else {
        (Kind::NoAnswer, cause)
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
