//! The values that are captured in a call, and the exception with which it ends.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metrics::{Keyed, Measured};

/// The value of each expression in one call, by the expression's text.
pub type Captured = Keyed<Measured<Scalar>>;

/// A captured value. A `bytes`, and a float that is not finite, are text in Python's notation. A long text is cut
/// short, and then ends with an ellipsis.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

/// The value is written as in Python, with quotes around text. Nothing is escaped.
impl fmt::Display for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("None"),
            Self::Bool(is_true) => formatter.write_str(if *is_true { "True" } else { "False" }),
            Self::Integer(number) => write!(formatter, "{number}"),
            Self::Float(number) => write!(formatter, "{number:?}"),
            Self::Text(text) => write!(formatter, "\"{text}\""),
        }
    }
}

impl Scalar {
    /// Returns the key of the group of calls that have this value. Text has quotes only if it could otherwise be
    /// taken for another key.
    pub fn to_group_key(&self) -> String {
        match self {
            Self::Text(text) if !text.is_empty() && !text.starts_with(['(', '"']) => text.clone(),
            _ => self.to_string(),
        }
    }
}

/// The exception with which a call ended. Its message is never read.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct RaisedException {
    /// The name of the exception's class.
    #[serde(rename = "type")]
    pub class: String,
    /// This key, `file` and `line` say where the exception was raised. They are null if that is not known.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl RaisedException {
    /// The name under which the errors of an unknown class are counted.
    pub const UNKNOWN: &str = "(unknown)";
    /// The name that all further classes share, once a function has too many.
    pub const OTHER: &str = "(other)";
    /// A function counts this many classes apart.
    pub const MAX_CLASSES: usize = 64;
}
