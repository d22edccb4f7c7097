//! Checks results against the published JSON schema.

use std::fs;

use perfx_tests::paths;
use serde_json::{Value, json};

pub fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(paths::root().join(path)).unwrap()).unwrap()
}

/// Makes a schema reject keys that it does not list, so that a test fails on an undocumented key. The
/// published schema allows such keys.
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

/// Returns the schema with only the branch for one kind of result. An error then names the key that is
/// wrong, where the whole schema would only say that no branch fits.
fn schema_of_kind(kind: &Value) -> Value {
    let mut schema = read_json("docs/result.schema.json");
    let branches = schema.as_object_mut().unwrap().remove("oneOf").unwrap();
    let branch = branches.as_array().unwrap().iter().find(|branch| branch["title"] == *kind);
    schema["allOf"] = json!([branch.unwrap_or_else(|| panic!("the schema has no kind {kind}"))]);
    schema
}

/// Checks a result against the schema, and that each warning has a code.
pub fn assert_fits_the_schema(result: &Value) {
    let validator = jsonschema::validator_for(&forbid_unknown_keys(schema_of_kind(&result["kind"]))).unwrap();
    let errors: Vec<String> =
        validator.iter_errors(result).map(|error| format!("{}: {error}", error.instance_path)).collect();
    assert_eq!(errors, [""; 0]);
    // The samples of the first release have no codes.
    if let Some(codes) = result["warning_codes"].as_array() {
        assert_eq!(codes.len(), result["warnings"].as_array().unwrap().len(), "{codes:?}");
    }
}
