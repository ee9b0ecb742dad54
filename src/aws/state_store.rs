//! Reads a cluster's manifests from a kOps state store on S3. Nothing is ever written there.

use futures::{StreamExt, TryStreamExt, stream};

use super::bucket::Bucket;
use super::clients::{AwsSource, CALLS_AT_ONCE};
use crate::roll::read::ReadError;

/// The Cluster and each InstanceGroup, by URL. `folder` is the cluster's, as `BUCKET/PREFIX/CLUSTER`.
pub async fn read_state_store(
    source: &AwsSource,
    folder: &str,
    limit: usize,
) -> Result<Vec<(String, Vec<u8>)>, ReadError> {
    let (name, prefix) = folder.split_once('/').unwrap_or((folder, ""));
    let bucket =
        Bucket::locate(source, name).await.ok_or_else(|| ReadError::Unavailable("no AWS region is set".to_owned()))?;
    let keys =
        [format!("{prefix}/config")].into_iter().chain(bucket.keys(&format!("{prefix}/instancegroup/"), None).await?);
    let read = async |key: String| {
        Ok::<_, ReadError>(bucket.get(&key, limit).await?.map(|bytes| (format!("s3://{name}/{key}"), bytes)))
    };
    let files: Vec<_> = stream::iter(keys).map(&read).buffered(CALLS_AT_ONCE).try_collect().await?;
    Ok(files.into_iter().flatten().collect())
}
