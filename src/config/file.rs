//! noderoll's own settings file. Its keys, their values and its schema all come from the flags.

use std::error::Error;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, Parser};
use serde_json::{Map, Value as Json, json};

use super::SettingsError;
use super::document::{self, Entry, Value};
use super::flags::{Flags, RuleFlags};
use super::settings::Settings;

const GROUPS: &str = "groups";

fn key_of(flag: &Arg) -> String {
    let mut words = flag.get_long().unwrap_or_default().split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| format!("{key}{}{}", word[..1].to_uppercase(), &word[1..]))
}

fn takes_several(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn parse<T: Parser>(words: &[String]) -> Result<T, String> {
    T::try_parse_from([String::new()].iter().chain(words)).map_err(|error| {
        let choices = error.get(clap::error::ContextKind::ValidValue).map(|choices| format!("give one of: {choices}"));
        let first_line =
            || error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        error.source().map(ToString::to_string).or(choices).unwrap_or_else(first_line)
    })
}

/// `others` are keys that the caller reads itself.
fn flags<T: Parser>(map: &Entry<'_>, others: &[&str]) -> Result<T, SettingsError> {
    let (command, mut words) = (T::command(), Vec::new());
    // Keys that start with `x-` are the usual place for YAML anchors.
    for pair in map.pairs()?.iter().filter(|pair| !others.contains(&pair.key) && !pair.key.starts_with("x-")) {
        let Some(flag) = command.get_arguments().find(|flag| key_of(flag) == pair.key) else {
            let known = command.get_arguments().map(key_of).chain(others.iter().map(|key| (*key).to_owned()));
            return Err(pair.unknown(&known.collect::<Vec<_>>()));
        };
        for (place, text) in values(pair, flag)? {
            let word = format!("--{}={text}", flag.get_long().unwrap_or_default());
            parse::<T>(std::slice::from_ref(&word)).map_err(|why| {
                // A URL may hold a password.
                let shown = if text.contains('@') { "that".to_owned() } else { format!("\"{text}\"") };
                place.error(format!("{} cannot be {shown}: {why}", pair.key))
            })?;
            words.push(word);
        }
    }
    parse(&words).map_err(|why| map.error(why))
}

fn values<'a>(pair: &Entry<'a>, flag: &Arg) -> Result<Vec<(Entry<'a>, String)>, SettingsError> {
    let takes_labels = flag.get_value_names().is_some_and(|names| names[0] == "KEY=VALUE");
    match pair.value {
        Value::Map(_) if takes_labels => {
            let label = |label: Entry<'a>| {
                Ok((
                    label,
                    format!("{}={}", label.key, if matches!(label.value, Value::Null) { "" } else { label.text()? }),
                ))
            };
            pair.pairs()?.into_iter().map(label).collect()
        }
        // A template that rendered nothing must not select everything.
        Value::Null | Value::List(_)
            if pair.items().is_empty() && flag.get_help_heading() == Some("Selection") && takes_several(flag) =>
        {
            Err(pair.error(format!("{} names nothing; name something, or remove it to select everything", pair.key)))
        }
        Value::List(_) if !takes_several(flag) => pair.text().map(|_| Vec::new()),
        _ => pair.items().into_iter().map(|item| Ok((item, item.text()?.to_owned()))).collect(),
    }
}

/// `folder` is what a relative path in the file starts from.
pub fn add(
    settings: &mut Settings,
    document: &Entry<'_>,
    folder: Option<&Path>,
    others: &[&str],
) -> Result<(), SettingsError> {
    let mut file: Flags = flags(document, &[others, &[GROUPS, "$schema"]].concat())?;
    file.access.kubeconfig = file.access.kubeconfig.map(|path| folder.map_or(path.clone(), |folder| folder.join(path)));
    settings.files.push(file);
    for group in document.get(GROUPS)?.map(|groups| groups.pairs()).transpose()?.unwrap_or_default() {
        settings.groups.push((group.key.to_owned(), flags(&group, &[])?));
    }
    Ok(())
}

/// What could make a daemon run a command or reach another cluster.
fn is_local_only(flag: &Arg) -> bool {
    flag.get_help_heading() == Some("Access") || flag.get_value_names().is_some_and(|names| names[0] == "COMMAND")
}

/// The settings of a request to a daemon, as a JSON object with the keys of a settings file.
pub fn from_request(body: &[u8]) -> Result<Flags, SettingsError> {
    let (name, command) = ("the request", Flags::command());
    let documents = document::parse(name, body)?;
    let [document] = &documents[..] else {
        return if documents.is_empty() {
            Ok(Flags::default())
        } else {
            Err(SettingsError("send one JSON object".to_owned()))
        };
    };
    let map = Entry::root(name, document);
    match map
        .pairs()?
        .iter()
        .find(|pair| command.get_arguments().any(|flag| key_of(flag) == pair.key && is_local_only(flag)))
    {
        Some(pair) => Err(SettingsError(format!("only the daemon's own settings file can set {}", pair.key))),
        None => flags(&map, &[]),
    }
}

/// The settings that a command line gave, in the form of such a request.
pub fn as_request(matches: &ArgMatches) -> Map<String, Json> {
    let given = |flag: &Arg| {
        let values = matches.try_get_raw(flag.get_id().as_str()).ok()??;
        let values: Vec<Json> = values.map(|value| json!(value.to_string_lossy())).collect();
        Some((key_of(flag), if takes_several(flag) { json!(values) } else { values.last()?.clone() }))
    };
    Flags::command().get_arguments().filter_map(given).collect()
}

/// Reads `max-surge=3,parallel-groups=2`.
pub fn from_pairs(text: &str) -> Result<super::StrategyFlags, String> {
    #[derive(Parser)]
    struct Pairs {
        #[command(flatten)]
        strategy: super::StrategyFlags,
    }
    let words: Vec<String> = text.split(',').map(|pair| format!("--{}", pair.trim().trim_start_matches('-'))).collect();
    parse::<Pairs>(&words)
        .map(|pairs| pairs.strategy)
        .map_err(|why| format!("{why}; write it as max-surge=3,parallel-groups=2"))
}

pub fn schema() -> Json {
    let mut schema = object(&Flags::command());
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("noderoll settings");
    schema["properties"]["$schema"] = json!({"type": "string"});
    schema["properties"][GROUPS] = json!({
        "description": "Settings for single groups, by instance group or Auto Scaling group name",
        "type": "object",
        "additionalProperties": object(&RuleFlags::command()),
    });
    schema
}

pub fn request_schema() -> Json {
    let (command, mut schema) = (Flags::command(), object(&Flags::command()));
    for flag in command.get_arguments().filter(|flag| is_local_only(flag)) {
        schema["properties"].as_object_mut().map(|properties| properties.remove(&key_of(flag)));
    }
    schema
}

fn object(command: &Command) -> Json {
    let property = |flag: &Arg| {
        let choices: Vec<String> =
            flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        let name = flag.get_value_names().map_or("", |names| &names[0]);
        let one = match name {
            "BOOL" => json!({"type": "boolean"}),
            "N" => json!({"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+$"}),
            "AMOUNT" => json!({"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+ ?%?$"}),
            "DURATION" => json!({"type": ["string", "integer"], "minimum": 0, "maximum": 0}),
            _ if !choices.is_empty() => json!({"enum": choices}),
            _ => json!({"type": "string"}),
        };
        let labels = (name == "KEY=VALUE").then(|| json!({"type": "object"}));
        let forms: Vec<Json> =
            [one.clone(), json!({"type": "array", "items": one})].into_iter().chain(labels).collect();
        let mut property = if takes_several(flag) { json!({"anyOf": forms}) } else { one };
        property["description"] = json!(flag.get_help().map(ToString::to_string));
        (key_of(flag), property)
    };
    let properties: Map<String, Json> = command.get_arguments().map(property).collect();
    json!({"type": "object", "properties": properties, "patternProperties": {"^x-": true}, "additionalProperties": false})
}
