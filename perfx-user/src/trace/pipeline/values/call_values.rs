//! All that has been read in one call.

use std::sync::Arc;

use perfx_results::model::Keyed;
use perfx_results::model::value::{Captured, RaisedException, Scalar};

use super::value::Value;
use crate::cpython::RequestedValue;
use crate::cpython::frameworks::Role;

const REDACTED: &str = "it is redacted, because its name looks like a secret's";
const NOT_READ: &str =
    "it was not read, as in a copy of the function's code or a generator that is freed early";

#[derive(Default)]
pub struct CallValues {
    /// Each value with its label. The labels of the [`Role`]s come before those of the user's values.
    pub(in crate::trace::pipeline) values: Vec<(usize, Value)>,
    pub exception: Option<Box<RaisedException>>,
}

impl CallValues {
    /// Returns the first value with this role that an entry point's expressions have found.
    pub fn of_role(&self, role: Role) -> Option<&Value> {
        let is_router = matches!(role, Role::OwnRouter | Role::FirstRouter);
        let is_found = |value: &Value| match value {
            Value::Text(_) | Value::Integer(_) => true,
            Value::Object { .. } => is_router,
            _ => false,
        };
        let found = self.values.iter().find(|(label, value)| *label == role as usize && is_found(value));
        found.map(|(_, value)| value)
    }

    /// Returns `None` if the value is redacted, or was not read.
    pub fn get(&self, requested: &RequestedValue) -> Option<&Value> {
        let found = self.values.iter().find(|(label, _)| *label == Role::COUNT + requested.index);
        found.filter(|_| !requested.is_redacted).map(|(_, value)| value)
    }

    /// Returns a value, or the reason why there is none.
    pub fn describe(&self, requested: &RequestedValue) -> Result<Scalar, String> {
        match self.get(requested) {
            Some(value) => value.describe(&requested.expression),
            None if requested.is_redacted => Err(REDACTED.to_owned()),
            None => Err(NOT_READ.to_owned()),
        }
    }

    pub fn captured<'a>(&self, requested: impl IntoIterator<Item = &'a Arc<RequestedValue>>) -> Captured {
        let entry =
            |value: &Arc<RequestedValue>| (value.expression.text.clone().into(), self.describe(value).into());
        Keyed(requested.into_iter().map(entry).collect())
    }
}
