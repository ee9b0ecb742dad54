//! The flags that name files of settings, which noderoll's commands and kOps's share.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone, Default)]
pub struct FileFlags {
    /// Settings: noderoll's own, or kOps's or upgrade-manager's manifests. - is stdin
    #[arg(short, long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// A kOps state store to read rollingUpdate settings from: s3://BUCKET, or a folder
    #[arg(long, value_name = "STORE")]
    pub state: Option<String>,
}

impl FileFlags {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.state.is_none()
    }
}
