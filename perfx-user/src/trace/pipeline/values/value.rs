//! Decodes one value that the helper has reported, and describes it for a result.

use perfx_common::hook::expressions::{ValueHeader, reason, value_kind};
use perfx_results::model::value::{RaisedException, Scalar};

use crate::cpython::{Step, ValueExpression, helper_path};

/// This ends a text that has been cut short.
const ELLIPSIS: char = '…';

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    None,
    Bool(bool),
    Integer(i64),
    /// The bits of a float.
    Float(u64),
    Text(String),
    /// An object that is none of the above.
    Object {
        address: u64,
        class: String,
    },
    /// The path has led nowhere. `class` is that of the last object that was reached.
    Failure {
        reason: u8,
        step: u8,
        class: String,
    },
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Decodes a string whose characters have `width` bytes each. A lone surrogate is replaced.
fn decode_string(bytes: &[u8], width: u32) -> Option<String> {
    if !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let character = |bytes: &[u8]| {
        let point = bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks_exact(width as usize).map(character).collect())
}

impl Value {
    /// Returns `None` if the event holds no value, or makes no sense.
    pub fn decode(header: ValueHeader, bytes: &[u8]) -> Option<Self> {
        let word = || Some(u64::from_le_bytes(*bytes.first_chunk()?));
        let text = |mut text: String| {
            if header.is_cut {
                text.push(ELLIPSIS);
            }
            Self::Text(text)
        };
        Some(match header.kind {
            value_kind::NONE => Self::None,
            value_kind::BOOL => Self::Bool(word()? != 0),
            value_kind::INTEGER => Self::Integer(word()?.cast_signed()),
            value_kind::FLOAT => Self::Float(word()?),
            value_kind::STRING => text(decode_string(bytes, header.argument)?),
            value_kind::BYTES => text(format!("b'{}'", bytes.escape_ascii())),
            value_kind::OBJECT => Self::Object { address: word()?, class: lossy(&bytes[size_of::<u64>()..]) },
            value_kind::FAILURE => {
                let [reason, step, ..] = header.argument.to_le_bytes();
                Self::Failure { reason, step, class: lossy(bytes) }
            }
            _ => return None,
        })
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Object { .. } | Self::Failure { .. })
    }

    /// Returns the value as a size, if it is a number that is not negative.
    pub fn to_size(&self) -> Option<u64> {
        match *self {
            Self::Integer(number) => number.try_into().ok(),
            Self::Float(bits) => Some(f64::from_bits(bits))
                .filter(|size| (0.0..1e18).contains(size))
                .map(|size| size.round() as u64),
            _ => None,
        }
    }

    /// Returns the value that `expression` had, or the reason why it had none.
    pub fn describe(&self, expression: &ValueExpression) -> Result<Scalar, String> {
        Ok(match self {
            Self::None => Scalar::None,
            Self::Bool(is_true) => Scalar::Bool(*is_true),
            Self::Integer(number) => Scalar::Integer(*number),
            Self::Float(bits) => match f64::from_bits(*bits) {
                number if number.is_finite() => Scalar::Float(number),
                number => Scalar::Text(number.to_string().to_lowercase()),
            },
            Self::Text(text) => Scalar::Text(text.clone()),
            Self::Object { class, .. } => {
                return Err(format!("it is of type {class}; name an attribute, an item or its len()"));
            }
            Self::Failure { reason, step, class } => return Err(explain(*reason, *step, class, expression)),
        })
    }
}

fn explain(reason: u8, step: u8, class: &str, expression: &ValueExpression) -> String {
    match (reason, helper_path::source_of_step(&expression.path, step.into())) {
        (reason::MISSING, Some(Step::Attribute(name))) => format!("the {class} stores no attribute {name}"),
        (reason::MISSING, Some(Step::Key(key))) => format!("the {class} has no key \"{key}\""),
        (reason::MISSING, Some(Step::Index(index))) => format!("the {class} has no item {index}"),
        (reason::NEEDS_CODE, Some(Step::Attribute(name))) => {
            format!("{class}.{name} is a property or another descriptor, and perfx runs no code")
        }
        (reason::NEEDS_CODE, Some(_)) => format!("{class} has its own __getitem__, and perfx runs no code"),
        (reason::NEEDS_CODE, None) => format!("{class} has its own __len__, and perfx runs no code"),
        (reason::WRONG_CLASS, Some(Step::Attribute(name))) => {
            format!("the slot {name} is not one of {class}")
        }
        (reason::WRONG_CLASS, Some(Step::Key(_))) => format!("the {class} is not a dict"),
        (reason::WRONG_CLASS, Some(Step::Index(_))) => {
            format!("the {class} is not a list, a tuple or a dict")
        }
        (reason::WRONG_CLASS, None) => {
            format!("the {class} is not a built-in container, so it has no stored length")
        }
        (reason::TOO_LARGE, _) => format!("the {class} does not fit in 64 bits"),
        (reason::UNBOUND, _) => "the call returned nothing".to_owned(),
        (reason::LOCKED, _) => "a thread was changing it".to_owned(),
        _ => format!("the {class} is not in a form that perfx can read"),
    }
}

pub fn decode_exception(header: ValueHeader, bytes: &[u8]) -> RaisedException {
    let mut names = bytes.split(|&byte| byte == 0).map(|name| (!name.is_empty()).then(|| lossy(name)));
    let mut next = || names.next().flatten();
    RaisedException {
        class: next().unwrap_or_else(|| RaisedException::UNKNOWN.to_owned()),
        function: next(),
        file: next(),
        line: (header.argument != 0).then_some(header.argument),
    }
}
