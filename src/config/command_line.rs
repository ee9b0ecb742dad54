//! Turns the declared settings into clap's arguments, so that a command can `#[command(flatten)]` them.
//!
//! An argument's id is its flag's name, such as `stay-valid`.

use std::error::Error;
use std::ffi::OsStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::flags::{AccessFlags, Flags, Preflight, StrategyFlags};
use super::layer::{Given, Layer};
use crate::roll::instructions::{Exceptions, Override, Why};
use crate::roll::selection::Selection;
use crate::roll::settings::syntax::Form;
use crate::roll::settings::{Declared, Flag, Setting};
use crate::roll::strategy::{Rules, Strategy};
use crate::roll::text::may_hold_a_secret;

/// Implements clap's traits for a type whose flags are those of these structs, under these headings.
macro_rules! arguments {
    ($type:ty: $($declared:ty => $heading:expr),+) => {
        impl Args for $type {
            fn augment_args(command: Command) -> Command {
                command$(.args(arguments::<$declared>($heading)))+
            }

            fn augment_args_for_update(command: Command) -> Command {
                Self::augment_args(command)
            }
        }

        impl FromArgMatches for $type {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                let mut given = Self::default();
                given.update_from_arg_matches(matches).map(|()| given)
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                let give = |flag: &Flag| self.give(flag.name, &texts(matches, flag));
                Self::flags().iter().try_for_each(give).map_err(|why| clap::Error::raw(ErrorKind::InvalidValue, why))
            }
        }
    };
}

const STRATEGY: Option<&str> = Some("Strategy");
const RULES: Option<&str> = Some("Strategy of each group");
const ACCESS: Option<&str> = Some("Access");

arguments!(Flags: Preflight => None, Selection => Some("Selection"), Strategy => STRATEGY, Rules => RULES, AccessFlags => ACCESS);
arguments!(StrategyFlags: Strategy => STRATEGY, Rules => RULES);
arguments!(AccessFlags: AccessFlags => ACCESS);
arguments!(Layer<Preflight>: Preflight => None);
arguments!(Layer<Why>: Why => None);
arguments!(Layer<Override>: Override => None);
arguments!(Layer<Exceptions>: Exceptions => None);

fn arguments<T: Declared>(heading: Option<&'static str>) -> impl Iterator<Item = Arg> {
    T::settings().into_iter().map(move |setting| argument(setting).help_heading(heading))
}

fn argument<T: Declared>(Setting { flag, .. }: Setting<T>) -> Arg {
    let check = move |text: &str| Layer::<T>::default().give(flag.name, &[text.to_owned()]).map(|()| text.to_owned());
    let argument = Arg::new(flag.name)
        .long(flag.name)
        .aliases(flag.alias)
        .help(help(&flag))
        .value_name(flag.form.placeholder())
        .action(if flag.is_list { ArgAction::Append } else { ArgAction::Set })
        .value_delimiter(flag.splits_at_commas().then_some(','))
        .value_parser(Redacted(check));
    match flag.form {
        Form::Switch => argument.num_args(0..=1).require_equals(true).default_missing_value("true"),
        // So that `-1` gets the setting's own advice, and is not taken for a flag.
        Form::Amount => argument.allow_negative_numbers(true),
        Form::Choice { words, .. } => argument.ignore_case(true).value_parser(PossibleValuesParser::new(words)),
        _ => argument,
    }
}

pub fn help(flag: &Flag) -> String {
    match &flag.default {
        Some(default) => format!("{} [default: {default}]", flag.help),
        None => flag.help.to_owned(),
    }
}

/// The values that the command line gave for a flag. A command that lacks the flag has none.
pub fn texts(matches: &ArgMatches, flag: &Flag) -> Vec<String> {
    matches.try_get_many(flag.name).into_iter().flatten().flatten().cloned().collect()
}

/// A value parser whose error does not quote a value that may be a URL with a password.
#[derive(Clone)]
pub struct Redacted<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Redacted<P> {
    type Value = P::Value;

    fn parse_ref(&self, command: &Command, argument: Option<&Arg>, value: &OsStr) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(command, argument, value).map_err(|mut error| {
            if may_hold_a_secret(&value.to_string_lossy()) {
                error.insert(ContextKind::InvalidValue, ContextValue::String("***".to_owned()));
            }
            error
        })
    }
}

/// Reads `max-surge=3,parallel-groups=2`.
pub fn from_pairs(text: &str) -> Result<StrategyFlags, String> {
    let words = text.split(',').map(|pair| format!("--{}", pair.trim().trim_start_matches('-')));
    let command = StrategyFlags::augment_args(Command::new("").no_binary_name(true));
    command.try_get_matches_from(words).and_then(|matches| StrategyFlags::from_arg_matches(&matches)).map_err(|error| {
        let choices = error.get(ContextKind::ValidValue).map(|choices| format!("give one of: {choices}"));
        let first_line =
            || error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let why = error.source().map(ToString::to_string).or(choices).unwrap_or_else(first_line);
        format!("{why}; write it as max-surge=3,parallel-groups=2")
    })
}
