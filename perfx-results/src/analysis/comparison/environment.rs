//! Finds the differences between two environments that bear on speed.

use serde_json::{Value, json};

use crate::model::{Environment, Warning};

/// Returns a warning for each fact that bears on speed, and that differs between two environments.
pub fn environment_differences(one: &Environment, other: &Environment) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for ((key, one), (_, other)) in speed_factors(one).into_iter().zip(speed_factors(other)) {
        if one != other {
            warnings.push(Warning::EnvironmentsDiffer {
                key,
                one: one.to_string(),
                other: other.to_string(),
            });
        }
    }
    warnings
}

/// The facts that bear on speed, with their keys and values as the result's JSON has them.
fn speed_factors(environment: &Environment) -> [(&'static str, Value); 11] {
    let conditions = environment.conditions.as_ref();
    [
        ("python", json!(environment.python)),
        ("python_implementation", json!(conditions.map(|known| &known.python_implementation))),
        ("python_debug_build", json!(conditions.map(|known| known.python_debug_build))),
        ("cpu", json!(environment.cpu)),
        ("cpus", json!(environment.cpus)),
        ("usable_cpus", json!(conditions.map(|known| known.usable_cpus))),
        ("governor", json!(conditions.map(|known| &known.governor))),
        ("kernel", json!(environment.kernel)),
        ("os", json!(conditions.map(|known| &known.os))),
        ("thread_settings", json!(conditions.map(|known| &known.thread_settings))),
        ("perfx", json!(environment.perfx)),
    ]
}
