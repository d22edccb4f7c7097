//! Exports traced calls to Prometheus and to OpenTelemetry collectors. A slow scraper or collector never
//! blocks the trace.

pub mod otlp;
pub mod prometheus;
mod sanitize;
