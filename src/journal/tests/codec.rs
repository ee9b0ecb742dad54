//! Properties of the codec, and fuzzing of everything that reads a journal's bytes.

use std::mem::discriminant;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::support::{SAMPLE, Scratch, chained, entries};
use crate::journal::codec::{Link, Record, encode_all};
use crate::journal::replay::Replay;
use crate::journal::scan::Found;
use crate::journal::{Carryover, JournalError, entry_of, export_line, import, read_export, salvage, to_json};
use crate::roll::event::{Entry, Event};
use crate::roll::report::Report;
use crate::roll::tests::seeded;

fn encode(previous: &Link, entries: &[Entry]) -> Vec<Record> {
    encode_all(previous.clone(), entries, &Carryover::default()).unwrap()
}

fn export(entries: &[Entry]) -> Vec<String> {
    encode(&Link::default(), entries).iter().map(|record| export_line(&record.line, entries.len())).collect()
}

fn read(text: &str) -> Result<Vec<Entry>, JournalError> {
    let records = read_export(&"test".into(), text.as_bytes())?;
    Ok(entries(&Vec::from_iter(records.into_iter().map(|record| record.line))))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_the_codec(text in r#"(\PC|\n|","hash":"|\{"format":|,"of":1\})*"#, seq in 0..u64::MAX - 1) {
        let entry = Entry { event: Event::Paused { by: text.into(), reason: None }, ..SAMPLE[0].clone() };
        let previous = Link { seq, hash: "0".repeat(64) };
        let record = encode(&previous, std::slice::from_ref(&entry)).remove(0);
        prop_assert!(!record.line.contains('\n'));
        prop_assert_eq!(entry_of(&record.line), Some(entry));
        prop_assert_eq!(Record::check(&previous, &record.line), Ok(record));
    }

    #[test]
    fn any_flipped_bit_is_noticed(index in 0..SAMPLE.len(), place: prop::sample::Index, bit in 0..8) {
        let mut bytes = encode(&Link::default(), &SAMPLE[index..=index]).remove(0).line.into_bytes();
        *place.get_mut(&mut bytes) ^= 1_u8 << bit;
        prop_assert!(Record::check(&Link::default(), &String::from_utf8_lossy(&bytes)).is_err());
    }

    #[test]
    fn an_export_with_a_line_dropped_repeated_or_moved_is_refused(from in 0..40_usize, to in 0..40_usize, how in 0..3) {
        let mut lines = export(&SAMPLE[..40]);
        match how {
            0 => drop(lines.remove(from)),
            1 => lines.insert(to, lines[from].clone()),
            _ => lines.swap(from, (from + 1 + to % 39) % 40),
        }
        prop_assert!(read(&lines.join("\n")).is_err());
    }
}

#[test]
fn an_export_round_trips_however_its_lines_end() {
    let lines = export(&SAMPLE);
    assert_eq!(read(&format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"))).unwrap(), *SAMPLE);
    let (scratch, records) = (Scratch::empty(), read_export(&"test".into(), lines.join("\n").as_bytes()).unwrap());
    import(&scratch.lock(), &records).unwrap();
    assert_eq!(export(&scratch.history().unwrap()), lines);
    assert!(import(&scratch.lock(), &records).unwrap_err().to_string().contains("already holds"));
    assert!(
        read_export(&"other".into(), lines.join("\n").as_bytes()).unwrap_err().to_string().contains("journal of test")
    );
}

fn mutate(value: &mut Value, rng: &mut Rng, donors: &[Value]) {
    let children: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if rng.u8(..8) > 0 && !children.is_empty() {
        let index = rng.usize(..children.len());
        return mutate(children.into_iter().nth(index).unwrap(), rng, donors);
    }
    let extremes = [
        json!(null),
        json!(0),
        json!(u32::MAX),
        json!(-1),
        json!(""),
        json!("\u{1b}[2J"),
        json!([]),
        json!({}),
        json!("9999-12-30T00:00:00Z"),
        json!("-009999-01-03T00:00:00Z"),
        json!("PT2562047788015215H"),
        json!("-PT1H"),
    ];
    let alike = Vec::from_iter(extremes.iter().filter(|extreme| discriminant(*extreme) == discriminant(value)));
    if let Some(extreme) = rng.choice(alike).filter(|_| rng.bool()) {
        return *value = extreme.clone();
    }
    let borrowed = rng.choice(donors).unwrap().as_object().unwrap().values();
    *value =
        if rng.bool() { rng.choice(extremes).unwrap() } else { rng.choice(Vec::from_iter(borrowed)).unwrap().clone() };
}

/// Mutates events and hashes them again, so that the changes get past the chain to the parser and
/// the fold; then mutates the bytes. `NODEROLL_FUZZ_ROUNDS` makes it run longer.
#[test]
fn fuzz_the_decoder_import_and_salvage() {
    let rounds: u64 = std::env::var("NODEROLL_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let originals: Vec<Value> = SAMPLE.iter().map(to_json).collect();
    let mut accepted = 0;
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let mut events = originals[..rng.usize(1..=originals.len())].to_vec();
        for _ in 0..rng.u8(1..3) {
            // No later event can contradict the last.
            let index = if rng.bool() { events.len() - 1 } else { rng.usize(..events.len()) };
            if rng.u8(..4) == 0 {
                events[index] = rng.choice(&originals).unwrap().clone()
            } else {
                mutate(&mut events[index], &mut rng, &originals)
            }
        }
        let lines = chained(rng.u64(1..=2), &events);
        let mut bytes = String::from_iter(lines.iter().map(|line| export_line(line, lines.len()) + "\n")).into_bytes();
        if round % 4 == 0 {
            let at = rng.usize(..bytes.len());
            bytes.splice(at..rng.usize(at..bytes.len().min(at + 50)), std::iter::repeat_with(|| rng.u8(..)).take(3));
        }
        if let Ok(records) = read_export(&"test".into(), &bytes[..]) {
            accepted += 1;
            assert!(records.iter().all(|record| !entry_of(&record.line).unwrap().event.to_string().is_empty()));
            let roll = Replay::of(&records).unwrap().roll.unwrap();
            assert_eq!(Report::new(&roll, None, SAMPLE[0].at).updates.len(), roll.updates.len(), "round {round}");
        }
        let mut found = Found::default();
        found.scan(String::from_utf8_lossy(&bytes).replace(&format!(",\"of\":{}}}", events.len()), "}").as_bytes());
        let salvaged = salvage::rechained(&salvage::sound_records(&found, 1), Link::default());
        assert!(Replay::of(&salvaged).is_ok(), "round {round} salvaged a journal that does not fold");
    }
    assert!(accepted > rounds / 20, "only {accepted} mutants got as far as the fold");
}
