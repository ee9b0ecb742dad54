//! Counts every attempt at an AWS call, the SDK's own retries included, for the daemon's metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_sdk_ec2::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;

use super::errors::THROTTLED;

/// Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct CallCounts {
    calls: Arc<AtomicU64>,
    throttles: Arc<AtomicU64>,
}

impl CallCounts {
    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    pub fn throttles(&self) -> u64 {
        self.throttles.load(Ordering::Relaxed)
    }
}

impl Intercept for CallCounts {
    fn name(&self) -> &'static str {
        "CallCounts"
    }

    fn read_after_attempt(
        &self,
        attempt: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let refusal = attempt.response().filter(|reply| !reply.status().is_success());
        let body = refusal.and_then(|reply| reply.body().bytes()).unwrap_or_default();
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.throttles.fetch_add(is_throttle(&String::from_utf8_lossy(body)).into(), Ordering::Relaxed);
        Ok(())
    }
}

/// The SDK hides an error's type from an interceptor, so the code is read from the XML reply.
fn is_throttle(reply: &str) -> bool {
    let code = reply.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
    code.is_some_and(|(code, _)| THROTTLED.contains(&code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_is_told_by_its_code_alone() {
        assert!(is_throttle("<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>"));
        assert!(is_throttle("<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"));
        assert!(!is_throttle("<Error><Code>ValidationError</Code><Message>No group Throttling</Message></Error>"));
    }
}
