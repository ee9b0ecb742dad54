//! Generates the JSON Schemas of a settings file and of a request from the declared settings.

use serde_json::{Map, Value as Json, json};

use super::command_line::help;
use super::file::{GROUPS, key_of};
use super::flags::{Flags, RequestFlags};
use super::layer::{Given, Layer};
use super::webhook;
use crate::roll::settings::Flag;
use crate::roll::settings::syntax::Form;
use crate::roll::strategy::Rules;

pub fn schema() -> Json {
    let mut schema = object(Flags::flags());
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("noderoll settings");
    schema["properties"]["$schema"] = json!({"type": "string"});
    schema["properties"][GROUPS] = json!({
        "description": "Settings for single groups, by instance group or Auto Scaling group name",
        "type": "object",
        "additionalProperties": object(Layer::<Rules>::flags()),
    });
    schema["properties"][webhook::KEY] = json!({
        "description": "Where notices of the roll are sent",
        "type": "array",
        "items": {
            "type": "object",
            "properties": {"url": {"type": "string"}, "urlEnv": {"type": "string"}, "format": {"enum": ["json", "slack"]}},
            "patternProperties": {"^x-": true},
            "additionalProperties": false,
        },
    });
    schema
}

pub fn request_schema() -> Json {
    object(RequestFlags::flags().into_iter().filter(|flag| flag.is_open_to_http))
}

fn object(flags: impl IntoIterator<Item = Flag>) -> Json {
    let properties: Map<String, Json> = flags.into_iter().map(|flag| (key_of(&flag), property(&flag))).collect();
    json!({"type": "object", "properties": properties, "patternProperties": {"^x-": true}, "additionalProperties": false})
}

fn property(flag: &Flag) -> Json {
    let one = match &flag.form {
        Form::Switch => json!({"type": "boolean"}),
        Form::Count => json!({"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+$"}),
        Form::Amount => json!({"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+ ?%?$"}),
        // The only duration that needs no unit is 0.
        Form::Duration => json!({"type": ["string", "integer"], "minimum": 0, "maximum": 0}),
        Form::Choice { words, .. } => json!({"enum": words}),
        Form::Label | Form::Path | Form::Query | Form::Text { .. } => json!({"type": "string"}),
    };
    let mut property = if flag.is_list {
        let map = (flag.form == Form::Label).then(|| json!({"type": "object"}));
        let forms: Vec<Json> = [one.clone(), json!({"type": "array", "items": one})].into_iter().chain(map).collect();
        json!({"anyOf": forms})
    } else {
        one
    };
    property["description"] = json!(help(flag));
    property
}
