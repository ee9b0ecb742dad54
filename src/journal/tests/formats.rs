//! Holds the code to what migrations/ has frozen, and to what it promises of later additions.

use std::fs;

use futures::executor::block_on;
use serde_json::{Map, Value, json};

use super::support::{SAMPLE, Scratch, chained, frozen, second_roll};
use crate::journal::codec::decode;
use crate::journal::wire::{Body, FORMAT};
use crate::journal::{JournalError, disk, export_line, to_json};
use crate::ports::Journal;
use crate::roll::actor::Actor;
use crate::roll::admit::Resumption;
use crate::roll::event::{Entry, Event, Legality};
use crate::roll::halt::Cause;
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::strategy::Strategy;

fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(frozen(path)).unwrap()).unwrap()
}

#[test]
fn what_is_written_has_the_published_schema() {
    let (schema, path) = (schemars::schema_for!(Body).to_value(), format!("{FORMAT}/schema.json"));
    if std::env::var_os("NODEROLL_UPDATE_SCHEMA").is_some() {
        fs::write(frozen(&path), format!("{schema:#}\n")).unwrap();
    }
    assert!(schema == read_json(&path), "what a record stores has changed; migrations/README.md says what to do");
}

/// Values of `schema` that between them take every variant, at every place, and leave out every optional field.
fn examples(schema: &Value, root: &Value) -> Vec<Value> {
    let each =
        |schemas: &Value| Vec::from_iter(schemas.as_array().into_iter().flatten().map(|one| examples(one, root)));
    // A value must fit all of these at once, so each is a list of choices for one part of it.
    let mut parts = Vec::from_iter([each(&schema["oneOf"]).concat(), each(&schema["anyOf"]).concat()]);
    parts.extend(schema["$ref"].as_str().map(|path| examples(root.pointer(&path[1..]).unwrap(), root)));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let present = examples(property, root).into_iter().map(|value| json!({name: value}));
        parts.push(present.chain((!is_required).then(|| json!({}))).collect());
    }
    parts.retain(|choices| !choices.is_empty());
    if !parts.is_empty() {
        return (0..parts.iter().map(Vec::len).max().unwrap()).map(|nth| merged(nth_of_each(&parts, nth))).collect();
    }
    let kind = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap();
    match (kind, schema["format"].as_str()) {
        _ if schema["const"].is_string() => vec![schema["const"].clone()],
        _ if schema["enum"].is_array() => schema["enum"].as_array().unwrap().clone(),
        ("array", _) if schema["prefixItems"].is_array() => {
            let items = each(&schema["prefixItems"]);
            (0..items.iter().map(Vec::len).max().unwrap()).map(|nth| nth_of_each(&items, nth).into()).collect()
        }
        ("array", _) => examples(&schema["items"], root).into_iter().map(|item| json!([item])).collect(),
        // One key is a valid hook and a valid name of anything else.
        ("object", _) => examples(&schema["additionalProperties"], root)
            .into_iter()
            .map(|item| json!({"before_drain": item}))
            .collect(),
        ("string", Some("date-time")) => vec![json!("2030-01-01T00:00:00Z")],
        ("string", Some("duration")) => vec![json!("PT7S")],
        ("string", _) => vec![json!("text")],
        ("integer", _) => vec![json!(7)],
        ("boolean", _) => vec![json!(true)],
        _ => vec![Value::Null],
    }
}

fn nth_of_each(parts: &[Vec<Value>], nth: usize) -> Vec<Value> {
    parts.iter().map(|choices| choices[nth % choices.len()].clone()).collect()
}

fn merged(mut parts: Vec<Value>) -> Value {
    let fields = |part: Value| serde_json::from_value::<Map<_, _>>(part).unwrap();
    if parts.len() == 1 { parts.remove(0) } else { Value::Object(parts.into_iter().flat_map(fields).collect()) }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, value)| contains(&whole[name], value)),
        Value::Array(items) => items.iter().enumerate().all(|(nth, item)| contains(&whole[nth], item)),
        plain => whole == plain,
    }
}

/// This holds the released names of settings, halt causes and kinds of wait too, which format 1's schema lists.
#[test]
fn everything_that_format_1_can_hold_is_read_and_is_written_again_with_all_its_fields() {
    let schema = read_json("1/schema.json");
    let examples = examples(&schema, &schema);
    assert!(examples.len() > 150, "only {} examples", examples.len());
    for mut example in examples {
        example.as_object_mut().unwrap().retain(|name, _| name != "format" && name != "seq");
        let stored = decode(&chained(1, &[example.clone()])[0]).unwrap_or_else(|error| panic!("{error}: {example}"));
        assert_eq!((stored.entry.legality, &*stored.unknown_settings), (Legality::Format1, &[][..]), "{example}");
        let written = to_json(&stored.entry);
        assert!(contains(&written, &example), "{example} is written as {written}");
    }
}

fn export(lines: &[String]) -> String {
    lines.iter().map(|line| export_line(line, lines.len()) + "\n").collect()
}

fn status(scratch: &Scratch) -> Value {
    let roll = scratch.open().unwrap().1.unwrap();
    json!(Report::new(&roll, None, roll.last_event))
}

fn write_the_newest_sample() {
    let (scratch, path) = (Scratch::holding(&SAMPLE), |name| frozen(&format!("{FORMAT}/{name}")));
    fs::write(path("sample.jsonl"), export(&scratch.lines().unwrap())).unwrap();
    fs::write(path("sample-status.json"), format!("{:#}\n", status(&scratch))).unwrap();
    disk::remove(&scratch.file("lock")).and_then(|()| disk::remove(&path("sample"))).unwrap();
    disk::copy_tree(scratch.folder.path(), &path("sample")).unwrap();
}

#[test]
fn every_frozen_journal_opens_whole() {
    if std::env::var_os("NODEROLL_UPDATE_SAMPLE").is_some() {
        write_the_newest_sample();
    }
    for format in 1..=FORMAT {
        let scratch = Scratch::copy_of(&frozen(&format!("{format}/sample")));
        let lines = scratch.lines().unwrap();
        assert_eq!(export(&lines), fs::read_to_string(frozen(&format!("{format}/sample.jsonl"))).unwrap());
        assert!(lines.iter().all(|line| decode(line).unwrap().unknown_settings.is_empty()));

        let (report, expected) = (status(&scratch), read_json(&format!("{format}/sample-status.json")));
        assert!(contains(&report, &expected), "format {format}: {report:#}");
    }
}

#[test]
fn a_journal_keeps_its_old_records_and_its_format_until_it_is_appended_to() {
    let scratch = Scratch::copy_of(&frozen("1/sample"));
    let head = || serde_json::from_slice::<Value>(&fs::read(scratch.file("head.json")).unwrap()).unwrap();
    let old = scratch.lines().unwrap();
    scratch.open().unwrap();
    assert_eq!(head()["format"], 1);

    scratch.append(&SAMPLE);
    assert_eq!(head()["format"], FORMAT, "by which an older noderoll refuses it");
    assert!(scratch.lines().unwrap().starts_with(&old));
    assert_eq!(scratch.history().unwrap()[old.len()..], **SAMPLE);
}

#[test]
fn an_actor_is_read_from_its_text_only_in_format_1() {
    let paused =
        Entry { event: Event::Paused { by: Actor::Person("the daemon".into()), reason: None }, ..SAMPLE[0].clone() };
    let mut body = to_json(&paused);
    assert_eq!(decode(&chained(2, &[body.clone()])[0]).unwrap().entry, paused);
    body.as_object_mut().unwrap().remove("actor");
    assert_eq!(decode(&chained(1, &[body])[0]).unwrap().entry.event, Event::Paused { by: Actor::Daemon, reason: None });
}

/// The sample's first roll up to its halt, as another version of noderoll might have stored it.
fn halted_roll(change: impl Fn(&mut Value)) -> Scratch {
    let halt = SAMPLE.iter().position(|entry| matches!(entry.event, Event::Halted(_))).unwrap();
    let mut bodies = Vec::from_iter(SAMPLE[..=halt].iter().map(to_json));
    bodies.iter_mut().for_each(change);
    let scratch = Scratch::holding(&[]);
    fs::create_dir(scratch.file("rolls")).unwrap();
    fs::write(scratch.file(&format!("rolls/{:020}.jsonl", 1)), chained(2, &bodies).join("\n") + "\n").unwrap();
    scratch
}

#[test]
fn a_missing_setting_is_its_default_and_an_unknown_cause_or_wait_is_read() {
    let scratch = halted_roll(|body| match body["event"].as_str().unwrap() {
        "roll_started" => (body["strategy"], body["selection"]) = (json!({"rules": {}, "soak": null}), json!({})),
        "halted" => body["cause"] = json!("gremlins"),
        "wait_began" | "wait_ended" => body["kind"] = json!("godot"),
        _ => {}
    });
    let (mut store, roll) = scratch.open().unwrap();
    let roll = roll.unwrap();
    assert_eq!((&roll.strategy, roll.halt().unwrap().cause), (&Strategy::default(), Cause::Unknown));
    let resumed = Resumption::by("tester".into()).event(&roll, &Default::default(), roll.strategy.clone());
    block_on(store.append(&[Entry::new(roll.last_event, roll.id, resumed)])).unwrap();
}

#[test]
fn a_roll_with_an_unknown_setting_can_be_read_and_aborted_but_not_resumed() {
    let scratch = halted_roll(|body| {
        if body["event"] == "roll_started" {
            (body["strategy"]["rules"]["max_gremlins"], body["selection"]["spare"]) = (json!(2), json!(["i-1"]));
        }
    });
    let (mut store, roll) = scratch.open().unwrap();
    let (roll, by) = (roll.unwrap(), Actor::from("tester"));
    let mut append = |event| block_on(store.append(&[Entry::new(roll.last_event, roll.id.clone(), event)]));
    let resumed = Resumption::by(by.clone()).event(&roll, &Default::default(), roll.strategy.clone());
    assert!(append(resumed.clone()).unwrap_err().to_string().contains("(max_gremlins, spare)"));
    append(Event::AbortRequested { by, strategy: roll.strategy.clone(), reason: None }).unwrap();
    append(resumed).unwrap();
    assert_eq!(scratch.latest_roll().unwrap().unwrap().status(), Status::Aborting);
}

#[test]
fn an_intact_event_that_is_not_understood_is_no_damage() {
    let scratch = halted_roll(|body| {
        if body["event"] == "halted" {
            body["event"] = json!("retreated");
        }
    });
    assert!(matches!(scratch.history(), Err(JournalError::NotUnderstood { seq, .. }) if seq < second_roll() as u64));
}
