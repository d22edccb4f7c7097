//! Checks results against the published JSON schema.

use std::fs;

use perfx_tests::paths;
use serde_json::Value;

pub fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(paths::root().join(path)).unwrap()).unwrap()
}

/// Makes a schema reject keys that it does not list. The published one allows them, but no key may go
/// undocumented.
fn forbid_unknown_keys(mut schema: Value) -> Value {
    if let Some(object) = schema.as_object_mut() {
        object.values_mut().for_each(|value| *value = forbid_unknown_keys(value.take()));
        if object.contains_key("properties") {
            object.entry("additionalProperties").or_insert(false.into());
        }
    } else if let Some(items) = schema.as_array_mut() {
        for value in items {
            *value = forbid_unknown_keys(value.take());
        }
    }
    schema
}

pub fn assert_fits_the_schema(result: &Value) {
    let validator =
        jsonschema::validator_for(&forbid_unknown_keys(read_json("docs/result.schema.json"))).unwrap();
    let errors: Vec<String> =
        validator.iter_errors(result).map(|error| format!("{}: {error}", error.instance_path)).collect();
    assert_eq!(errors, [""; 0]);
}
