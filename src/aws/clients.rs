//! Builds the SDK's clients from the standard credential chain, with our timeouts.
//!
//! There are two sets. One retries, for reads. The other never does, for changes.

use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::SharedCredentialsProvider;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;

use super::errors::Failure;
use super::meter::CallCounts;
use super::quota;
use super::unsupported::explaining_mfa;

/// How many reads of one kind run side by side. The account's rate limits are shared with other tools.
pub const CALLS_AT_ONCE: usize = 4;

/// Which account and region to reach, where the standard chain is not to decide.
#[derive(Clone, Debug, Default)]
pub struct AwsSource {
    pub region: Option<String>,
    pub profile: Option<String>,
    /// A role to assume, using the credentials of the profile or the standard chain.
    pub role_arn: Option<String>,
    pub counts: CallCounts,
}

pub struct Services {
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub cloudwatch: aws_sdk_cloudwatch::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub classic: aws_sdk_elasticloadbalancing::Client,
    pub elbv2: aws_sdk_elasticloadbalancingv2::Client,
}

pub struct Clients {
    pub region: String,
    /// For reads, and for calls that are safe to repeat.
    pub retrying: Services,
    /// For changes: after a retry, an error could hide a first attempt that worked.
    pub once: Services,
    pub config: SdkConfig,
}

impl Clients {
    /// `None` if no region is configured.
    pub async fn load(source: &AwsSource) -> Option<Self> {
        // ring, as kube uses: with two providers linked in, rustls cannot choose one.
        let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut builder = aws_smithy_http_client::ConnectorBuilder::default();
            builder.set_connector_settings(settings.cloned());
            builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            builder
                .proxy_config(aws_smithy_http_client::proxy::ProxyConfig::from_env())
                .tls_provider(Provider::Rustls(CryptoMode::Ring))
                .build()
        });
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(20))
            .operation_timeout(Duration::from_secs(30));
        let retries = RetryConfig::standard().with_max_attempts(3).with_initial_backoff(Duration::from_millis(200));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .timeout_config(timeouts.build())
            .retry_config(retries);
        if let Some(profile) = &source.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = &source.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let mut config = loader.load().await;
        let region = config.region().map(Region::to_string).filter(|region| !region.is_empty())?;
        // As in the AWS CLI, a profile that is asked for by name outranks keys in the environment.
        if let Some(profile) = &source.profile {
            let settings =
                ProviderConfig::without_region().with_region(config.region().cloned()).with_http_client(http);
            let provider = ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(profile).build();
            config = config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build();
        }
        config = explaining_mfa(config, source.profile.as_deref()).await;
        if let Some(role) = &source.role_arn {
            let provider = aws_config::sts::AssumeRoleProvider::builder(role)
                .session_name("noderoll")
                .configure(&config)
                .build()
                .await;
            config = config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build();
        }
        let once = config.to_builder().retry_config(RetryConfig::disabled()).build();
        Some(Self {
            region,
            retrying: Services::new(&config, &source.counts),
            once: Services::new(&once, &source.counts),
            config,
        })
    }

    /// Every call to Elastic Load Balancing goes through here, on a client that does not retry.
    pub async fn paced<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        quota::paced(&self.region, call).await
    }
}

impl Services {
    fn new(config: &SdkConfig, counts: &CallCounts) -> Self {
        macro_rules! client {
            ($sdk:ident) => {
                $sdk::Client::from_conf($sdk::config::Builder::from(config).interceptor(counts.clone()).build())
            };
        }
        Self {
            autoscaling: client!(aws_sdk_autoscaling),
            cloudwatch: client!(aws_sdk_cloudwatch),
            ec2: client!(aws_sdk_ec2),
            classic: client!(aws_sdk_elasticloadbalancing),
            elbv2: client!(aws_sdk_elasticloadbalancingv2),
        }
    }
}
