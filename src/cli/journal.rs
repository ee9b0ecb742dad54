//! `journal verify`, `export`, `import` and `repair`.

use std::fs::File;
use std::io::{self, BufReader};

use schemars::JsonSchema;
use serde::Serialize;

use super::args::JournalCommand;
use super::output::{print, print_lines, tell};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::process::operator;
use crate::journal::{self, Folder, JournalError};
use crate::roll::ids::ClusterName;
use crate::roll::text::printable;
use crate::roll::time::Timestamp;

#[derive(Serialize, JsonSchema)]
pub struct Verified<'a> {
    cluster: &'a ClusterName,
    events: usize,
}

pub async fn run(journals: &Journals, command: JournalCommand) -> Result<Exit, Failure> {
    match command {
        JournalCommand::Verify(args) => {
            let folder = journals.existing(args.which.cluster.as_ref()).await?;
            let verified = Verified { cluster: &folder.cluster, events: journals::history(&folder).await?.len() };
            print(args.output.format, &verified, |Verified { cluster, events }| {
                format!("The journal of {cluster} is sound: {events} events.")
            })?;
        }
        JournalCommand::Export(which) => {
            let lines = journals::history(&journals.existing(which.cluster.as_ref()).await?).await?;
            print_lines(lines.iter().map(|line| journal::export_line(line, lines.len())))?;
        }
        JournalCommand::Import { cluster, file } => {
            let records = match Some(file).filter(|path| path.as_os_str() != "-") {
                Some(path) => {
                    let file = File::open(&path)
                        .map_err(|error| Failure::error(format!("cannot read {}: {error}", path.display())))?;
                    journal::read_export(&cluster, BufReader::new(file))?
                }
                None => journal::read_export(&cluster, io::stdin().lock())?,
            };
            journal::import(&journals::lock(&journals.of(&cluster)?).await?, &records)?;
            tell(&format!("Imported {} events. See `noderoll status {cluster}`.", records.len()));
        }
        JournalCommand::Repair { which, why } => {
            repair(&journals.existing(which.cluster.as_ref()).await?, why.alone().reason).await?
        }
    }
    Ok(Exit::Done)
}

async fn repair(folder: &Folder, reason: Option<String>) -> Result<(), Failure> {
    let (lock, now) = (journals::lock(folder).await?, Timestamp::now());
    match journal::verify_on_disk(folder) {
        Err(JournalError::Damaged { .. }) if folder.shared_url().is_some() => {
            journal::keep_a_copy(&lock, now)?;
            lock.erase()?;
            let events = journals::open(lock).await?.0.length();
            tell(&format!(
                "The local copy was damaged, and is fetched again from the shared journal, which has {events} events. The damaged one is kept in its folder."
            ));
            return Ok(());
        }
        Err(JournalError::Damaged { .. }) => {}
        sound => {
            tell(&format!("The journal is sound ({} events), and was left as it is.", sound?.len()));
            return Ok(());
        }
    }
    let repair = journal::repair(&lock, operator(), reason, now)?;
    drop(lock);
    let lost = repair.lost.map_or("an unknown number".to_owned(), |lost| lost.to_string());
    tell(&printable(&format!(
        "Kept {} events and lost {lost}. The damaged journal is in {}.",
        repair.kept,
        repair.copy.display()
    )));
    let cluster = &folder.cluster;
    tell(&match journals::report(folder).await?.filter(|report| !report.status.is_final()) {
        Some(_) => format!(
            "Check `noderoll status {cluster}`, then `noderoll resume {cluster}`: it learns the rest from the cluster."
        ),
        None => format!(
            "No unfinished roll is on record. `noderoll roll {cluster} --yes` finishes whatever the cluster shows."
        ),
    });
    Ok(())
}
