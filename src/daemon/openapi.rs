//! The API's description, with schemas from the types that it serves.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::handle::View;
use crate::app::failure::Failure;
use crate::app::socket::Accepted;
use crate::config::request_schema;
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
    let (text, as_json) = (json!({"type": "string"}), "application/json");
    let mut paths = json!({
        "/v1/openapi.json": {"get": operation("This description", as_json, json!({"type": "object"}))},
        "/v1/events": {"get": operation("Every cluster's journal events from now on, each with `cluster`", "text/event-stream", text.clone())},
        "/v1/clusters": {"get": operation("Each cluster's drift and latest roll", as_json, json!(schemas.subschema_for::<Vec<View>>()))},
        "/v1/clusters/{name}": {"parameters": named, "get": operation("One of them", as_json, json!(schemas.subschema_for::<View>()))},
        "/v1/clusters/{name}/status": {"parameters": named, "get": operation("As `status -o json`", as_json, json!(schemas.subschema_for::<Report>()))},
        "/v1/clusters/{name}/history": {"parameters": named, "get": operation("As `history -o json`", "application/x-ndjson", text)},
    });
    for command in Command::iter() {
        let mut post = operation(
            &format!("As `noderoll {command}`, without waiting for the roll"),
            as_json,
            json!(schemas.subschema_for::<Accepted>()),
        );
        post["requestBody"] = json!({"content": {as_json: {"schema": {"$ref": "#/components/schemas/Settings"}}}});
        post["security"] = json!([{"token": []}]);
        paths[format!("/v1/clusters/{{name}}/{command}")] = json!({"parameters": named, "post": post});
    }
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
