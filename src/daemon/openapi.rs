//! The API's description, with schemas from the types that it serves.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::handle::View;
use super::plans::Preview;
use super::rolls::EventInWords;
use crate::app::failure::Failure;
use crate::app::rolls::Summary;
use crate::app::socket::{Accepted, Frozen};
use crate::config::{freeze_request_schema, request_schema};
use crate::roll::admit::Command;
use crate::roll::report::Report;

pub fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let failure = json!({"description": "A refusal or an error", "content": {"application/json": {"schema": schemas.subschema_for::<Failure>()}}});
    let operation = |summary: &str, media: &str, schema: Value| json!({"summary": summary, "responses": {"200": {"description": "Done", "content": {media: {"schema": schema}}}, "default": failure}});
    let named = json!([{"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}]);
    let of_roll = json!([named[0], {"name": "id", "in": "path", "required": true, "schema": {"type": "string"}}]);
    let (text, as_json) = (json!({"type": "string"}), "application/json");
    let mut paths = json!({
        "/v1/openapi.json": {"get": operation("This description", as_json, json!({"type": "object"}))},
        "/v1/events": {"get": operation("Every cluster's journal events from now on, each with `cluster`", "text/event-stream", text.clone())},
        "/v1/clusters": {"get": operation("Each cluster's drift and latest roll", as_json, json!(schemas.subschema_for::<Vec<View>>()))},
        "/v1/clusters/{name}": {"parameters": named, "get": operation("One of them", as_json, json!(schemas.subschema_for::<View>()))},
        "/v1/clusters/{name}/status": {"parameters": named, "get": operation("As `status -o json`", as_json, json!(schemas.subschema_for::<Report>()))},
        "/v1/clusters/{name}/history": {"parameters": named, "get": operation("As `history -o json`", "application/x-ndjson", text.clone())},
        "/v1/token": {"get": operation("Whether the request's token is right", as_json, json!({"type": "object", "properties": {"valid": {"type": "boolean"}}}))},
        "/v1/clusters/{name}/plan": {"parameters": named, "get": operation("The roll that would start now", as_json, json!(schemas.subschema_for::<Preview>()))},
        "/v1/clusters/{name}/rolls": {"parameters": named, "get": operation("As `history --list -o json`", as_json, json!(schemas.subschema_for::<Vec<Summary>>()))},
        "/v1/clusters/{name}/rolls/{id}": {"parameters": of_roll, "get": operation("As `status --roll ID -o json`", as_json, json!(schemas.subschema_for::<Report>()))},
        "/v1/clusters/{name}/rolls/{id}/events": {"parameters": of_roll, "get": operation("Its events in words", as_json, json!(schemas.subschema_for::<Vec<EventInWords>>()))},
        "/v1/clusters/{name}/rolls/{id}/report": {"parameters": of_roll, "get": operation("As `history --html --roll ID`", "text/html", text)},
    });
    let mut add_post = |verb: &str, summary: &str, body: Value, reply: Value| {
        let mut post = operation(summary, as_json, reply);
        post["requestBody"] = json!({"content": {as_json: {"schema": body}}});
        post["security"] = json!([{"token": []}]);
        let path = &mut paths[format!("/v1/clusters/{{name}}/{verb}")];
        (path["parameters"], path["post"]) = (named.clone(), post);
    };
    let (settings, frozen) =
        (json!({"$ref": "#/components/schemas/Settings"}), json!(schemas.subschema_for::<Frozen>()));
    for command in Command::iter() {
        let summary = format!("As `noderoll {command}`, without waiting for the roll");
        add_post(&command.to_string(), &summary, settings.clone(), json!(schemas.subschema_for::<Accepted>()));
    }
    add_post(
        "plan",
        "The roll that would start with these settings",
        settings,
        json!(schemas.subschema_for::<Preview>()),
    );
    add_post("freeze", "As `noderoll freeze`", freeze_request_schema(), frozen.clone());
    add_post(
        "unfreeze",
        "As `noderoll unfreeze`",
        json!({"type": "object", "properties": {"roll": {"type": "string"}}}),
        frozen,
    );
    let mut schemas = schemas.take_definitions(true);
    schemas.insert("Settings".to_owned(), request_schema());
    json!({
        "openapi": "3.1.0",
        "info": {"title": "noderoll", "version": env!("CARGO_PKG_VERSION")},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
