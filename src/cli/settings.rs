//! Gathers a command's settings from kOps's state store, its files and its flags. Each outranks the one before.

use std::path::{Path, PathBuf};

use super::args::TakeUpArgs;
use super::file_flags::FileFlags;
use crate::app::failure::Failure;
use crate::aws::{AwsSource, read_state_store};
use crate::config::{Flags, LARGEST_FILE, Settings, read_file};
use crate::roll::ids::ClusterName;
use crate::roll::text::printable;

type Files = Vec<(String, Vec<u8>)>;

pub async fn gather(cluster: &ClusterName, files: &FileFlags, flags: &Flags) -> Result<Settings, Failure> {
    let mut settings = Settings::new(flags.clone());
    let given = read_all(files.files.iter().cloned())?;
    let add = |settings: &mut Settings, files: &Files| {
        files.iter().try_for_each(|(name, bytes)| settings.add_file(cluster, name, bytes))
    };
    if let Some(store) = &files.state {
        // The files may say with which profile to read the store.
        let mut without_store = settings.clone();
        add(&mut without_store, &given)?;
        add(&mut settings, &state_store(cluster, store, &without_store).await?)?;
    }
    add(&mut settings, &given)?;
    settings.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
    Ok(settings)
}

pub async fn for_unfinished_roll(cluster: &ClusterName, args: &TakeUpArgs) -> Result<Settings, Failure> {
    let flags = Flags { strategy: args.strategy.clone(), access: args.access.clone(), ..Flags::default() };
    args.run.add_to(gather(cluster, &args.files, &flags).await?)
}

fn read_all(paths: impl Iterator<Item = PathBuf>) -> Result<Files, Failure> {
    paths.map(|path| Ok((path.display().to_string(), read_file(&path)?))).collect()
}

async fn state_store(cluster: &ClusterName, store: &str, settings: &Settings) -> Result<Files, Failure> {
    let store = store.trim().trim_end_matches('/');
    let files = match store.split_once("://") {
        Some(("s3", _)) if std::env::var_os("S3_ENDPOINT").is_some() => {
            return Err(Failure::usage(
                "noderoll does not read S3_ENDPOINT; unset it and set AWS_ENDPOINT_URL_S3, or pass -f with what `kops get -o yaml` prints",
            ));
        }
        Some(("s3", bucket)) => {
            let access = settings.access();
            let source = AwsSource {
                region: access.region,
                profile: access.profile,
                role_arn: access.role_arn,
                ..AwsSource::default()
            };
            let read = read_state_store(&source, &format!("{bucket}/{cluster}"), LARGEST_FILE).await;
            read.map_err(|error| Failure::error(format!("cannot read the state store {store}: {error}")))?
        }
        Some(("file", folder)) => local_store(&Path::new(folder).join(&**cluster))?,
        None => local_store(&Path::new(store).join(&**cluster))?,
        Some(_) => return Err(Failure::usage(format!("the state store {store} is neither s3:// nor a folder"))),
    };
    if files.first().is_none_or(|(name, _)| !name.ends_with(&format!("/{cluster}/config"))) {
        return Err(Failure::usage(format!(
            "the state store {store} has no cluster {cluster}; check the name and --state"
        )));
    }
    Ok(files)
}

fn local_store(folder: &Path) -> Result<Files, Failure> {
    let groups = folder.join("instancegroup");
    let mut groups: Vec<PathBuf> = match std::fs::read_dir(&groups) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|error| Failure::error(format!("cannot read {}: {error}", groups.display())))?,
    };
    groups.sort();
    read_all([folder.join("config")].into_iter().chain(groups).filter(|path| path.is_file()))
}
