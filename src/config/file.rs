//! Reads noderoll's own settings file, whose keys are the flags' names in camelCase.
//!
//! An unknown key is an error, because a mistyped limit would otherwise be no limit.

use std::path::Path;

use super::document::{Entry, Value};
use super::error::SettingsError;
use super::flags::Flags;
use super::layer::Given;
use super::settings::Settings;
use crate::roll::settings::Flag;
use crate::roll::settings::syntax::Form;

pub const GROUPS: &str = "groups";

pub fn key_of(flag: &Flag) -> String {
    let mut words = flag.name.split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| format!("{key}{}{}", word[..1].to_uppercase(), &word[1..]))
}

/// A relative path in the file starts from `folder`. `others` are keys that the caller reads itself.
pub fn add(
    settings: &mut Settings,
    document: &Entry<'_>,
    folder: Option<&Path>,
    others: &[&str],
) -> Result<(), SettingsError> {
    let mut file: Flags = read(document, &[others, &[GROUPS, "$schema"]].concat())?;
    file.access.kubeconfig = file.access.kubeconfig.map(|path| folder.map_or(path.clone(), |folder| folder.join(path)));
    let token_file = file.strategy.roll.alone().prometheus_token_file.zip(folder);
    let token_file = token_file.map(|(path, folder)| Some(folder.join(path)));
    file.strategy.roll.set(|strategy| &mut strategy.prometheus_token_file, token_file);
    settings.files.push(file);
    for group in document.get(GROUPS)?.map(|groups| groups.pairs()).transpose()?.unwrap_or_default() {
        settings.groups.push((group.key.to_owned(), read(&group, &[])?));
    }
    Ok(())
}

/// Reads a map of settings, passing over the keys in `others`.
pub fn read<T: Given>(map: &Entry<'_>, others: &[&str]) -> Result<T, SettingsError> {
    let (flags, mut given) = (T::flags(), T::default());
    // Keys that start with `x-` are the usual place for YAML anchors.
    for pair in map.pairs()?.iter().filter(|pair| !others.contains(&pair.key) && !pair.key.starts_with("x-")) {
        let Some(flag) = flags.iter().find(|flag| key_of(flag) == pair.key) else {
            let known = flags.iter().map(key_of).chain(others.iter().map(|key| (*key).to_owned()));
            return Err(pair.unknown(&known.collect::<Vec<_>>()));
        };
        let items = items(pair, flag)?;
        let texts: Vec<String> = items.iter().flat_map(|(_, text)| split(flag, text)).collect();
        given.give(flag.name, &texts).map_err(|why| {
            // The error is that of the first bad item. Find it, to name its line.
            let bad = items.iter().find(|(_, text)| T::default().give(flag.name, &split(flag, text)).is_err());
            bad.map_or_else(|| pair.error(&why), |(place, text)| place.invalid(pair.key, text, &why))
        })?;
    }
    Ok(given)
}

/// An item as the values of its flag. As on the command line, a list's may be separated by commas.
fn split(flag: &Flag, text: &str) -> Vec<String> {
    // JSON has one type of number, and tools that generate it may write 3 as 3.0.
    let text = text.strip_suffix(".0").filter(|_| matches!(flag.form, Form::Count | Form::Amount)).unwrap_or(text);
    text.split(|c| c == ',' && flag.splits_at_commas()).map(str::to_owned).collect()
}

/// A key's values, each with its place in the file.
fn items<'a>(pair: &Entry<'a>, flag: &Flag) -> Result<Vec<(Entry<'a>, String)>, SettingsError> {
    let label = |label: Entry<'a>| {
        let value = if matches!(label.value, Value::Null) { "" } else { label.text()? };
        Ok((label, format!("{}={value}", label.key)))
    };
    match pair.value {
        Value::Map(_) if flag.form == Form::Label => pair.pairs()?.into_iter().map(label).collect(),
        _ if flag.is_filter && pair.items().is_empty() => {
            Err(pair.error(format!("{} names nothing; name something, or remove it to select everything", pair.key)))
        }
        Value::List(_) if !flag.is_list => Err(pair.not_single()),
        _ => pair.items().into_iter().map(|item| Ok((item, item.text()?.to_owned()))).collect(),
    }
}
