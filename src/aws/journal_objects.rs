//! A cluster's shared journal, as objects in S3.

use async_trait::async_trait;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::types::ChecksumAlgorithm;

use super::bucket::Bucket;
use super::clients::AwsSource;
use super::errors::Named;
use crate::ports::{EffectError, Objects};
use crate::roll::ids::ClusterName;
use crate::roll::read::ReadError;

/// Keeps out of a cluster's own folder in a kOps state store, where kOps knows every name.
const SUFFIX: &str = ".noderoll/";
const LARGEST_OBJECT: usize = 1 << 30;

pub struct JournalObjects {
    bucket: Bucket,
    prefix: String,
}

async fn locate(source: &AwsSource, url: &str) -> Result<(Bucket, String), ReadError> {
    let path = format!("{}/", url.trim_start_matches("s3://").trim_end_matches('/'));
    let (name, prefix) = path.split_once('/').unwrap_or_default();
    let bucket =
        Bucket::locate(source, name).await.ok_or_else(|| ReadError::Unavailable("no AWS region is set".to_owned()))?;
    Ok((bucket, prefix.to_owned()))
}

impl JournalObjects {
    pub async fn open(source: &AwsSource, url: &str, cluster: &ClusterName) -> Result<Self, ReadError> {
        locate(source, url).await.map(|(bucket, prefix)| Self { bucket, prefix: format!("{prefix}{cluster}{SUFFIX}") })
    }

    /// The clusters that have a journal there.
    pub async fn clusters(source: &AwsSource, url: &str) -> Result<Vec<String>, ReadError> {
        let (bucket, prefix) = locate(source, url).await?;
        let folders = bucket.folders(&prefix).await?;
        Ok(folders
            .iter()
            .filter_map(|folder| Some(folder.strip_prefix(&prefix)?.strip_suffix(SUFFIX)?.to_owned()))
            .collect())
    }
}

#[async_trait(?Send)]
impl Objects for JournalObjects {
    async fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, EffectError> {
        let request = self.bucket.client.put_object().bucket(&self.bucket.name).key(format!("{}{name}", self.prefix));
        // A bucket with Object Lock refuses a write that has no checksum.
        let request = request.checksum_algorithm(ChecksumAlgorithm::Crc32);
        let once = aws_sdk_s3::Config::builder().retry_config(RetryConfig::disabled());
        let reply =
            request.if_none_match("*").body(bytes.to_vec().into()).customize().config_override(once).send().await;
        match reply.as_ref().err().and_then(|error| error.raw_response()).map(|response| response.status().as_u16()) {
            Some(412) => Ok(false),
            Some(409) => Err(EffectError::NotApplied("another write of the same object is under way".to_owned())),
            _ => Ok(reply.named("s3:PutObject").map(|_| true)?),
        }
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, ReadError> {
        Ok(self.bucket.get(&format!("{}{name}", self.prefix), LARGEST_OBJECT).await?)
    }

    async fn names_after(&self, name: &str) -> Result<Vec<String>, ReadError> {
        let keys = self.bucket.keys(&self.prefix, Some(format!("{}{name}", self.prefix))).await?;
        let names =
            keys.iter().filter_map(|key| key.strip_prefix(&self.prefix)).filter(|name| name.ends_with(".jsonl"));
        Ok(names.map(str::to_owned).collect())
    }

    async fn first_name(&self, prefix: &str) -> Result<Option<String>, ReadError> {
        let request = self.bucket.client.list_objects_v2().bucket(&self.bucket.name).max_keys(1);
        let mut pages = request.prefix(format!("{}{prefix}", self.prefix)).into_paginator().send();
        // A page can be empty and still not the last, as where objects were deleted from a bucket with versions.
        while let Some(page) = pages.try_next().await.named("s3:ListBucket")? {
            if let Some(key) = page.contents().first().and_then(|object| object.key()) {
                return Ok(key.strip_prefix(&self.prefix).map(str::to_owned));
            }
        }
        Ok(None)
    }
}
