//! Finds an S3 bucket's region, and lists and reads its objects.
//!
//! A state store or a shared journal is often in another region than the cluster.

use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, Region, RequestChecksumCalculation};
use tokio::time::{Instant, sleep};

use super::clients::{AwsSource, Clients};
use super::errors::{Failure, Named};

const PATIENCE: Duration = Duration::from_mins(2);
const RETRY: Duration = Duration::from_secs(1);

pub struct Bucket {
    pub client: Client,
    pub name: String,
}

impl Bucket {
    pub async fn locate(source: &AwsSource, name: &str) -> Option<Self> {
        let anywhere = AwsSource { region: Some("us-east-1".to_owned()), ..source.clone() };
        let clients = match Clients::load(source).await {
            Some(clients) => clients,
            None => Clients::load(&anywhere).await?,
        };
        let has_own_endpoint =
            clients.config.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let settings = Builder::from(&clients.config)
            .force_path_style(has_own_endpoint)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        let region = region_of(&Client::from_conf(settings.clone().build()), name).await;
        let region = Region::new(region.unwrap_or(clients.region));
        Some(Self { client: Client::from_conf(settings.region(region).build()), name: name.to_owned() })
    }

    pub async fn folders(&self, prefix: &str) -> Result<Vec<String>, Failure> {
        let pages =
            self.client.list_objects_v2().bucket(&self.name).prefix(prefix).delimiter("/").into_paginator().send();
        let pages = pages.try_collect().await.named("s3:ListBucket")?;
        Ok(pages
            .iter()
            .flat_map(|page| page.common_prefixes())
            .filter_map(|folder| folder.prefix().map(str::to_owned))
            .collect())
    }

    pub async fn keys(&self, prefix: &str, after: Option<String>) -> Result<Vec<String>, Failure> {
        let pages = self
            .client
            .list_objects_v2()
            .bucket(&self.name)
            .prefix(prefix)
            .set_start_after(after)
            .into_paginator()
            .send();
        let pages = pages.try_collect().await.named("s3:ListBucket")?;
        Ok(pages.iter().flat_map(|page| page.contents()).filter_map(|object| object.key().map(str::to_owned)).collect())
    }

    /// Reads no further than one chunk past `limit`.
    pub async fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut body = match self.client.get_object().bucket(&self.name).key(key).send().await.named("s3:GetObject") {
            Err(failure) if failure.code() == "NoSuchKey" => return Ok(None),
            reply => reply?.body,
        };
        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(chunk) = body.try_next().await.map_err(|error| Failure::cut_off("s3:GetObject", &error))?
        {
            bytes.extend(chunk);
        }
        Ok(Some(bytes))
    }
}

/// S3 names a bucket's region in its reply to a HEAD, also where it refuses the request. This is the first call with
/// these credentials, so it is also where a throttled STS is waited for.
async fn region_of(client: &Client, bucket: &str) -> Option<String> {
    let started = Instant::now();
    loop {
        let reply = client.head_bucket().bucket(bucket).send().await;
        let refusal = reply.as_ref().err().and_then(|error| error.raw_response());
        let named = refusal.and_then(|refusal| refusal.headers().get("x-amz-bucket-region")).map(str::to_owned);
        match reply.named("s3:ListBucket") {
            Ok(reply) => return reply.bucket_region,
            Err(failure) if failure.is_passing() && started.elapsed() < PATIENCE => sleep(RETRY).await,
            Err(_) => return named,
        }
    }
}
