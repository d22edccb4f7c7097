//! Generates docs/result.schema.json from the types of a result, and checks that the committed file is
//! current.
//!
//! After changing one of those types or its doc comments, rewrite the file with
//! `PERFX_UPDATE_SCHEMA=1 cargo test -p perfx-results schema`.

use std::fs;
use std::path::Path;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::report::{ComparisonRun, FORMAT, OverheadRun, ReportKind, VERSION};
use super::run::Run;
use super::trace::Trace;

/// Describes one kind of result as `Envelope` writes it: the identifying keys, and then those of `T`.
fn of_kind<T: JsonSchema>(generator: &mut SchemaGenerator, kind: ReportKind) -> Schema {
    let mut body = T::json_schema(generator).to_value();
    let mut properties = Map::new();
    properties.insert("format".to_owned(), json!({"const": FORMAT}));
    properties.insert("version".to_owned(), json!({"const": VERSION}));
    properties.insert("kind".to_owned(), json!({"const": kind}));
    let mut required: Vec<Value> = properties.keys().map(|key| json!(key)).collect();
    properties.append(body["properties"].as_object_mut().unwrap());
    required.append(body["required"].as_array_mut().unwrap());
    json_schema!({
        "title": kind,
        "description": body["description"],
        "type": "object",
        "properties": properties,
        "required": required,
    })
}

/// Makes an object's schema say exactly which keys a result of any release can lack, and which can be null.
///
/// The schema is generated for what perfx writes today. A key with a serde default is one that an older perfx
/// did not write, so it becomes optional. Any other optional key is left out when it has no value, so it is
/// never null.
fn refine_optional_keys(schema: &mut Schema) {
    let mut required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (key, property) in properties {
        let Some(property) = property.as_object_mut() else { continue };
        if property.shift_remove("default").is_some() {
            required.retain(|name| name != key);
        } else if !required.iter().any(|name| name == key) {
            forbid_null(property);
        }
    }
    schema.insert("required".to_owned(), required.into());
}

fn forbid_null(property: &mut Map<String, Value>) {
    if let Some(Value::Array(types)) = property.get("type")
        && let [only, null] = &types[..]
        && null == "null"
    {
        property["type"] = only.clone();
    } else if let Some(Value::Array(choices)) = property.get("anyOf")
        && let [Value::Object(only), null] = &choices[..]
        && null["type"] == "null"
    {
        let only = only.clone();
        property.shift_remove("anyOf");
        property.extend(only);
    }
}

/// Removes what only reflects the Rust source: the widths of numbers, and the line breaks of doc comments.
fn remove_rust_details(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format != "date-time") {
        schema.as_object_mut().unwrap().shift_remove("format");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

fn generate() -> String {
    let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let kinds = [
        of_kind::<Trace>(&mut generator, ReportKind::Trace),
        of_kind::<Run>(&mut generator, ReportKind::Benchmark),
        of_kind::<Run>(&mut generator, ReportKind::Complexity),
        of_kind::<ComparisonRun>(&mut generator, ReportKind::Comparison),
        of_kind::<OverheadRun>(&mut generator, ReportKind::Overhead),
    ];
    let mut schema = json_schema!({
        "$schema": generator.settings().meta_schema,
        "title": format!("perfx result, version {VERSION}"),
        "description": "Later releases may add keys, and never remove one or change its meaning. Durations are nanoseconds.",
        "oneOf": kinds,
        "$defs": generator.definitions(),
    });
    RecursiveTransform(refine_optional_keys).transform(&mut schema);
    RecursiveTransform(remove_rust_details).transform(&mut schema);
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

#[test]
fn the_committed_schema_matches_the_types() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/result.schema.json");
    let schema = generate();
    if std::env::var_os("PERFX_UPDATE_SCHEMA").is_some() {
        fs::write(&path, &schema).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == schema,
        "docs/result.schema.json is stale: run `PERFX_UPDATE_SCHEMA=1 cargo test -p perfx-results schema`"
    );
}
