//! The port for alerts, on Prometheus and CloudWatch together.

use std::cell::LazyCell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;

use super::failure::Failure;
use super::http;
use crate::aws::Aws;
use crate::ports::Alerts;
use crate::prometheus;
use crate::roll::alerts::{AlertRead, AlertSources};
use crate::roll::strategy::Strategy;

const PATIENCE: Duration = Duration::from_secs(15);

pub struct RealAlerts {
    aws: Rc<Aws>,
    /// Most rolls have no query, and need not load the root certificates for one.
    client: LazyCell<Result<reqwest::Client, String>>,
}

impl RealAlerts {
    pub fn new(aws: Rc<Aws>) -> Self {
        Self { aws, client: LazyCell::new(|| http::client(PATIENCE, |builder| builder)) }
    }
}

#[async_trait(?Send)]
impl Alerts for RealAlerts {
    async fn read_alerts(&self, sources: &AlertSources) -> AlertRead {
        let asked = sources.prometheus.iter().flat_map(|url| sources.queries.iter().map(move |query| (url, query)));
        let answers = asked.map(async |(url, query)| {
            prometheus::series(self.client.as_ref()?, url, sources.token_file.as_deref(), query).await
        });
        let (answers, mut read) = tokio::join!(join_all(answers), self.aws.alarms(&sources.alarms));
        for answer in answers {
            match answer {
                Ok(series) => read.firing.extend(series),
                Err(error) => read.errors.push(error),
            }
        }
        read.errors.dedup();
        read
    }
}

/// A roll that went on without them would only wait, and halt.
pub fn require_credentials(strategy: &Strategy) -> Result<(), Failure> {
    match strategy.alert_sources().and_then(|sources| sources.prometheus).filter(|url| url.whole().is_none()) {
        Some(url) => Err(Failure::usage(format!(
            "the credentials for Prometheus at {url} are never stored; pass --prometheus-url with them again"
        ))),
        None => Ok(()),
    }
}
