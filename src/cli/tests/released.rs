//! The command line and the chart still offer all that was released.

use std::path::Path;

use clap::{CommandFactory, Parser};
use serde_json::{Value, json};

use crate::app::failure::Exit;
use crate::app::tests::released::{Kind, assert_among, assert_each, fields, fields_of};
use crate::cli::args::Cli;
use crate::cli::journal::Verified;
use crate::cli::rehearse::Rehearsal;
use crate::cli::validate::Verdict;
use crate::config;
use crate::roll::plan::Plan;
use crate::roll::report::Report;

/// The command, its subcommands, and every spelling and listed value of their flags.
fn spellings(path: &str, command: &clap::Command) -> Vec<String> {
    let mut found = vec![path.to_owned()];
    for flag in command.get_arguments() {
        let long = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        let short = flag.get_short().into_iter().chain(flag.get_all_short_aliases().unwrap_or_default());
        let names = long.map(|name| format!("--{name}")).chain(short.map(|name| format!("-{name}")));
        let takes_a_word = flag.get_num_args().is_some_and(|count| count.min_values() > 0);
        for name in names.chain(flag.get_index().map(|index| format!("${index}"))) {
            let choices = if takes_a_word { flag.get_possible_values() } else { Vec::new() };
            found.extend(choices.iter().map(|choice| format!("{path} {name} {}", choice.get_name())));
            found.push(format!("{path} {name}"));
        }
    }
    for subcommand in command.get_subcommands().filter(|subcommand| subcommand.get_name() != "help") {
        for name in subcommand.get_name_and_visible_aliases().into_iter().chain(subcommand.get_all_aliases()) {
            found.extend(spellings(&format!("{path} {name}"), subcommand));
        }
    }
    found
}

#[test]
fn commands_and_flags() {
    let mut command = Cli::command();
    command.build();
    assert_among(Kind::Command, spellings("noderoll", &command));
    assert_each(Kind::Accepts, |line| Cli::try_parse_from(line.split(' ')).is_ok());
}

#[test]
fn exit_codes() {
    assert_each(Kind::Exit, |line| {
        let (code, name) = line.split_once(' ').unwrap();
        serde_json::from_value::<Exit>(json!(name)).is_ok_and(|exit| code.parse() == Ok(exit as u8))
    });
}

#[test]
fn keys_of_the_settings_file() {
    let schema = config::schema();
    assert_among(Kind::Setting, fields("file", &schema, &schema));
}

#[test]
fn json_output() {
    // `history` prints records as they are stored. The journal's tests hold that it writes all that each schema has.
    let schemas = (1..).map_while(|format| std::fs::read(format!("migrations/{format}/schema.json")).ok());
    let records = schemas.map(|schema| serde_json::from_slice::<Value>(&schema).unwrap());
    let outputs = [
        fields_of::<Plan>("plan"),
        fields_of::<Rehearsal<'_>>("rehearse"),
        fields_of::<Report>("status"),
        fields_of::<Verdict<'_>>("validate"),
        fields_of::<Verified<'_>>("verify"),
        records.flat_map(|record| fields("history", &record, &record)).collect(),
    ];
    assert_among(Kind::Output, outputs.concat());
}

#[test]
fn values_of_the_chart() {
    let (chart, read) = (Path::new("deploy/chart"), |path| std::fs::read_to_string(path).unwrap());
    let values: Value = serde_saphyr::from_str(&read(chart.join("values.yaml"))).unwrap();
    let templates: String =
        chart.join("templates").read_dir().unwrap().map(|file| read(file.unwrap().path())).collect();
    assert_each(Kind::Chart, |key| {
        let is_used = templates.contains(&format!(".Values.{}", key.split('.').next().unwrap()));
        is_used && values.pointer(&format!("/{}", key.replace('.', "/"))).is_some()
    });
}
