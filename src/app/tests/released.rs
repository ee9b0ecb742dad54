//! Reads tests/released-surface.txt, the list of everything that a release has offered to its users.
//! The tests of `cli` and `daemon` look for each line in today's code, so the surface can grow and never shrink.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::Value;

const LIST: &str = include_str!("../../../tests/released-surface.txt");

/// The first word of a line. Each has a test.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Command,
    Accepts,
    Exit,
    Setting,
    Output,
    Chart,
    DaemonSettings,
    Route,
    Reply,
    Metric,
}

/// `is_offered` gets each line of that kind, without its first word.
pub fn assert_each(kind: Kind, is_offered: impl Fn(&str) -> bool) {
    let lost: Vec<_> = lines(kind).into_iter().filter(|line| !is_offered(line)).collect();
    assert!(lost.is_empty(), "these were released, and users rely on them:\n{}", lost.join("\n"));
}

pub fn assert_among(kind: Kind, offered: impl IntoIterator<Item = String>) {
    let offered: BTreeSet<_> = offered.into_iter().collect();
    if std::env::var_os("NODEROLL_RELEASE").is_some() {
        let listed = BTreeSet::from_iter(lines(kind));
        let new = offered.iter().filter(|line| !listed.contains(line.as_str())).map(|line| format!("{kind} {line}\n"));
        let mut file = std::fs::File::options().append(true).open("tests/released-surface.txt").unwrap();
        file.write_all(String::from_iter(new).as_bytes()).unwrap();
    }
    assert_each(kind, |line| offered.contains(line));
}

pub fn lines(kind: Kind) -> Vec<&'static str> {
    let all = LIST.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let split = all.map(|line| line.split_once(' ').expect("a line has a kind and more"));
    let lines: Vec<_> =
        split.filter(|(word, _)| word.parse::<Kind>().expect(word) == kind).map(|(_, rest)| rest).collect();
    assert!(!lines.is_empty(), "the list has lost every line of a kind");
    lines
}

/// Every field and enum value that `schema` allows, as `NAME .updates[].state` and `NAME .updates[].state = Done`.
/// `root` is the document that references point into.
pub fn fields(name: &str, schema: &Value, root: &Value) -> Vec<String> {
    let mut found = Vec::new();
    walk(&format!("{name} "), schema, root, &mut found);
    found
}

fn walk(path: &str, schema: &Value, root: &Value, found: &mut Vec<String>) {
    if let Some(pointer) = schema["$ref"].as_str() {
        walk(path, root.pointer(&pointer[1..]).expect(pointer), root, found);
    }
    for choice in ["oneOf", "anyOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        walk(path, choice, root, found);
    }
    let values = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]);
    found.extend(values.filter_map(Value::as_str).map(|value| format!("{path} = {value}")));
    let properties = || schema["properties"].as_object().into_iter().flatten();
    // The fields of a tagged variant go under its tag, so that one variant cannot stand in for another.
    let tag = properties().find_map(|(_, property)| property["const"].as_str());
    let variant = tag.map_or(path.to_owned(), |tag| format!("{path}({tag})"));
    for (key, property) in properties() {
        let field = format!("{}.{key}", if property["const"].is_string() { path } else { &variant });
        walk(&field, property, root, found);
        found.push(field);
    }
    for (key, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[key].is_object() {
            walk(&format!("{path}{suffix}"), &schema[key], root, found);
        }
    }
    for (index, item) in schema["prefixItems"].as_array().into_iter().flatten().enumerate() {
        walk(&format!("{path}[{index}]"), item, root, found);
    }
}

pub fn fields_of<T: schemars::JsonSchema>(name: &str) -> Vec<String> {
    let generator = schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schema = generator.into_root_schema_for::<T>().to_value();
    fields(name, &schema, &schema)
}
