//! Shell completions and man pages, from the same definitions as `--help`.

use std::path::Path;

use clap::CommandFactory;

use super::args::Cli;
use super::output::print_lines;
use crate::app::failure::{Exit, Failure};

pub fn completions(shell: clap_complete::Shell) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "noderoll", &mut script);
    print_lines([String::from_utf8_lossy(&script)]).map(|()| Exit::Done)
}

pub fn man_pages(folder: &Path) -> Result<Exit, Failure> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written
        .map(|()| Exit::Done)
        .map_err(|error| Failure::error(format!("cannot write to {}: {error}", folder.display())))
}
