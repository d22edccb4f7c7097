//! The messages of OTLP's trace service, with only the fields that perfx uses.

use prost::{Message, Oneof};

pub const SPAN_KIND_INTERNAL: i32 = 1;
pub const STATUS_CODE_ERROR: i32 = 2;

#[derive(Message)]
pub struct ExportRequest {
    #[prost(message, repeated, tag = 1)]
    pub resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
pub struct ResourceSpans {
    #[prost(message, required, tag = 1)]
    pub resource: Resource,
    #[prost(message, repeated, tag = 2)]
    pub scope_spans: Vec<ScopeSpans>,
}

#[derive(Clone, Message)]
pub struct Resource {
    #[prost(message, repeated, tag = 1)]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct ScopeSpans {
    #[prost(message, required, tag = 1)]
    pub scope: Scope,
    #[prost(message, repeated, tag = 2)]
    pub spans: Vec<Span>,
}

#[derive(Message)]
pub struct Scope {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub version: String,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = 1)]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub id: Vec<u8>,
    #[prost(string, tag = 5)]
    pub name: String,
    #[prost(int32, tag = 6)]
    pub kind: i32,
    #[prost(fixed64, tag = 7)]
    pub start_unix_ns: u64,
    #[prost(fixed64, tag = 8)]
    pub end_unix_ns: u64,
    #[prost(message, repeated, tag = 9)]
    pub attributes: Vec<Attribute>,
    #[prost(message, optional, tag = 15)]
    pub status: Option<Status>,
}

#[derive(Message)]
pub struct Status {
    #[prost(string, tag = 2)]
    pub message: String,
    #[prost(int32, tag = 3)]
    pub code: i32,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, required, tag = 2)]
    value: AnyValue,
}

impl Attribute {
    pub fn string(key: &str, text: impl Into<String>) -> Self {
        Self { key: key.to_owned(), value: AnyValue { value: Some(Value::String(text.into())) } }
    }

    pub fn bool(key: &str, is_true: bool) -> Self {
        Self { key: key.to_owned(), value: AnyValue { value: Some(Value::Bool(is_true)) } }
    }

    pub fn double(key: &str, number: f64) -> Self {
        Self { key: key.to_owned(), value: AnyValue { value: Some(Value::Double(number)) } }
    }

    /// A number that does not fit in an `i64` leaves the attribute without a value.
    pub fn int(key: &str, number: impl TryInto<i64>) -> Self {
        Self { key: key.to_owned(), value: AnyValue { value: number.try_into().ok().map(Value::Int) } }
    }
}

#[derive(Clone, Message)]
struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4")]
    value: Option<Value>,
}

#[derive(Clone, Oneof)]
enum Value {
    #[prost(string, tag = 1)]
    String(String),
    #[prost(bool, tag = 2)]
    Bool(bool),
    #[prost(int64, tag = 3)]
    Int(i64),
    #[prost(double, tag = 4)]
    Double(f64),
}

#[derive(Message)]
pub struct ExportResponse {
    #[prost(message, optional, tag = 1)]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = 1)]
    pub rejected_spans: i64,
}
