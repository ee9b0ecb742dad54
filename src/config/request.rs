//! The settings in a request to the daemon: a JSON object with the keys of a settings file.
//!
//! Whoever can start a roll must not thereby be able to run a command on the daemon's machine, or point
//! it at another cluster. So a request can set only what is declared with `open_to_http()`.

use clap::ArgMatches;
use serde_json::{Map, Value as Json, json};

use super::command_line::texts;
use super::document::{self, Entry};
use super::error::SettingsError;
use super::file::{self, key_of};
use super::flags::{Flags, RequestFlags};
use super::layer::Given;
use crate::roll::settings::Flag;

const NAME: &str = "the request";

pub fn from_request(body: &[u8]) -> Result<Flags, SettingsError> {
    let closed: Vec<String> = Flags::flags().iter().filter(|flag| !flag.is_open_to_http).map(key_of).collect();
    with_object(body, |map| match map.pairs()?.iter().find(|pair| closed.iter().any(|key| key == pair.key)) {
        Some(pair) => Err(SettingsError(format!("only the daemon's own settings file can set {}", pair.key))),
        None => file::read(map, &[]).map(|RequestFlags(flags)| flags),
    })
}

/// Reads the one object of a body. An empty body says nothing.
pub(super) fn with_object<T: Default>(
    body: &[u8],
    read: impl FnOnce(&Entry<'_>) -> Result<T, SettingsError>,
) -> Result<T, SettingsError> {
    match &document::parse(NAME, body)?[..] {
        [] => Ok(T::default()),
        [document] => read(&Entry::root(NAME, document)),
        _ => Err(SettingsError("send one JSON object".to_owned())),
    }
}

/// The settings that a command line gave, in the form of such a request.
pub fn as_request(matches: &ArgMatches) -> Map<String, Json> {
    let given = |flag: &Flag| {
        let texts = texts(matches, flag);
        let last = texts.last()?;
        Some((key_of(flag), if flag.is_list { json!(texts) } else { json!(last) }))
    };
    RequestFlags::flags().iter().filter_map(given).collect()
}
