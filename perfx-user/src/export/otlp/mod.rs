//! `--otlp`: exports slow calls as OpenTelemetry spans, with OTLP over HTTP.

mod endpoint;
mod environment;
mod exporter;
mod protocol;
mod queue;
mod span;
mod url;

pub use self::endpoint::Endpoint;
pub use self::environment::variables;
pub use self::exporter::SpanExporter;
pub use self::queue::SpanCounts;
