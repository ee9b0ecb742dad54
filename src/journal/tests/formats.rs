//! Holds the code to what migrations/ has frozen.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Scratch;
use crate::journal::codec::{Body, FORMAT};
use crate::journal::{Store, export_line};
use crate::roll::event::Entry;
use crate::roll::report::Report;

fn frozen(format: u64, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("migrations/{format}/{name}"))
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn the_events_are_those_of_the_published_schema() {
    let schema = schemars::schema_for!(Body<Entry>).to_value();
    let found = std::env::temp_dir().join("noderoll-schema.json");
    if schema != read_json(frozen(FORMAT, "schema.json")) {
        fs::write(&found, format!("{schema:#}\n")).unwrap();
        panic!("the events now have the schema in {}; migrations/README.md says what to do", found.display());
    }
}

#[test]
fn every_frozen_journal_opens_whole() {
    for format in 1..=FORMAT {
        let scratch = Scratch::copy_of(&frozen(format, "sample"));
        let (store, roll) = Store::open(scratch.lock()).unwrap();
        let lines = store.history().unwrap();
        let exported: Vec<String> = lines.iter().map(|line| export_line(line, lines.len())).collect();
        assert_eq!(exported, fs::read_to_string(frozen(format, "sample.jsonl")).unwrap().lines().collect::<Vec<_>>());

        let roll = roll.unwrap();
        let report = serde_json::to_value(Report::new(&roll, None, roll.last_event)).unwrap();
        for (field, expected) in read_json(frozen(format, "sample-status.json")).as_object().unwrap() {
            assert_eq!(report[field], *expected, "format {format}, {field}");
        }
    }
}
