//! `plan`, and the file that takes its result to `roll --plan`.

use std::path::Path;

use super::output::{print, tell};
use super::request::Request;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{Journals, as_typed};
use crate::app::planning::{Draft, new_roll_id};
use crate::app::process::shell;
use crate::config::read_file;
use crate::roll::saved_plan::SavedPlan;
use crate::roll::text::{printable, quoted};
use crate::roll::time::Timestamp;

pub async fn plan(
    journals: &Journals,
    request: &Request,
    out: Option<&Path>,
    tells_drift: bool,
) -> Result<Exit, Failure> {
    let draft = request.draft(&request.connect().await?, &request.paces(journals).await).await?;
    let is_blocked = !draft.plan.blockers.is_empty();
    // Saving comes first, so that its failure is the command's only result.
    let saved = out.filter(|_| !is_blocked).map(|path| save(journals, request, &draft, path)).transpose()?;
    print(request.format, &draft.plan, request.render)?;
    request.mention_unfinished_roll(journals).await;
    match saved {
        Some(command) => tell(&format!("The plan is saved. To roll exactly that:\n  {}", printable(&command))),
        None if out.is_some() => tell("The plan was not saved, because it has blockers."),
        None => {}
    }
    Ok(match tells_drift && draft.plan.has_stale() {
        _ if is_blocked => Exit::Refused,
        true => Exit::Stale,
        false => Exit::Done,
    })
}

/// Returns the command that applies it.
fn save(journals: &Journals, request: &Request, draft: &Draft, path: &Path) -> Result<String, Failure> {
    let spec = draft.spec()?;
    // A plan is passed around, and a command may hold a secret. So its text stays on this machine, as for `resume`.
    if spec.strategy.scripts().next().is_some() {
        shell(&journals.of(&spec.cluster)?, [&spec.strategy])?;
    }
    let ignored = request.settings.ignored_checks().iter().map(ToString::to_string).collect();
    let saved = SavedPlan::new(new_roll_id(Timestamp::now()).to_string(), &draft.plan, spec, ignored);
    let text = serde_json::to_string_pretty(&saved).map_err(Failure::error)? + "\n";
    std::fs::write(path, text).map_err(|error| Failure::error(format!("cannot write {}: {error}", path.display())))?;
    Ok(as_typed(&format!("noderoll roll {} --plan {} --yes", spec.cluster, quoted(&path.display().to_string()))))
}

/// Puts what the file says beneath the request's own flags. `Request::check_settings` then holds those to it.
pub fn load(request: &mut Request, path: &Path) -> Result<(), Failure> {
    let unusable = |why: String| {
        Failure::usage(format!(
            "cannot use {} as a plan: {why}. Make one with `noderoll plan --out FILE`",
            path.display()
        ))
    };
    let bytes = read_file(path)?;
    // Git and editors on Windows add a byte order mark.
    let json = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let saved = SavedPlan::from_json(&json.map_err(|error| unusable(format!("it is not JSON ({error})")))?)
        .map_err(unusable)?;
    if saved.cluster != request.cluster {
        return Err(Failure::new(
            Exit::Refused,
            format!("the plan is for the cluster {}, not {}", saved.cluster, request.cluster),
        ));
    }
    let settings = std::mem::take(&mut request.settings);
    request.settings = settings.over(Some(saved.selection.clone()), saved.strategy.clone(), &saved.ignored_checks);
    let (resolved, flags) = (saved.resolve(&request.settings.selection()), &mut request.settings.flags.selection);
    flags.set(|selection| &mut selection.instances, Some(resolved.instances));
    flags.set(|selection| &mut selection.excluded_instances, Some(resolved.excluded_instances));
    (request.prefers, request.saved) = (saved.access.clone(), Some(saved));
    Ok(())
}
