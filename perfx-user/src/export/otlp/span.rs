//! Turns a call into a span. docs/reference/exports.md lists the attributes.

use std::time::SystemTime;

use perfx_common::calls::flag;
use perfx_results::model::breakdown;
use perfx_results::model::value::Scalar;
use uuid::Uuid;

use super::protocol::{Attribute, SPAN_KIND_INTERNAL, STATUS_CODE_ERROR, Span, Status};
use crate::export::sanitize::sanitize_name;
use crate::sys::clock::monotonic_ns;
use crate::trace::pipeline::aggregate::TimeSplit;
use crate::trace::pipeline::{CompletedCall, GroupLabel};
use crate::trace::registry::FunctionEntry;

/// OpenTelemetry's value of `http.request.method` for a method that is not a standard one.
const OTHER_METHOD: &str = "_OTHER";

/// Makes a span with no parent. Each span gets a new OpenTelemetry trace id.
pub fn from_call(call: &CompletedCall, function: &FunctionEntry, cpu_coverage: Option<f64>) -> Span {
    let event = call.event;
    let mut name = sanitize_name(&function.name);
    let mut attributes = vec![
        Attribute::string("code.function.name", &name),
        Attribute::string("code.file.path", sanitize_name(&function.file)),
        Attribute::int("process.pid", call.pid.raw()),
        Attribute::int("thread.id", event.thread),
        Attribute::int("perfx.self_ns", event.self_ns),
    ];
    if function.line != 0 {
        attributes.push(Attribute::int("code.line.number", function.line));
    }
    if let Some(cpu_coverage) = cpu_coverage {
        attributes.push(Attribute::double("perfx.cpu_coverage", cpu_coverage));
    }
    if let Some(exception) = call.exception() {
        attributes.push(Attribute::string("error.type", sanitize_name(&exception.class)));
    }
    add_causes(call, &mut attributes);
    if let Some(group) = call.group {
        add_group(group, function, &mut attributes);
        if group.is_named() {
            name = sanitize_name(&group.key);
        }
    }
    let start_unix_ns = to_unix_ns(event.start_ns);
    Span {
        trace_id: Uuid::new_v4().as_bytes().to_vec(),
        id: Uuid::new_v4().as_bytes()[8..].to_vec(),
        name,
        kind: SPAN_KIND_INTERNAL,
        start_unix_ns,
        end_unix_ns: start_unix_ns.saturating_add(event.wall_ns),
        attributes,
        status: failure(call).map(|message| Status { message: message.to_owned(), code: STATUS_CODE_ERROR }),
    }
}

/// Makes an attribute of each value that the call has.
pub fn values_of(call: &CompletedCall) -> impl Iterator<Item = Attribute> + use<> {
    call.captured().0.into_iter().filter_map(|(expression, value)| {
        let key = format!("perfx.captured.{}", sanitize_name(&expression));
        Some(match value.into_value()? {
            Scalar::None => Attribute::string(&key, "None"),
            Scalar::Bool(is_true) => Attribute::bool(&key, is_true),
            Scalar::Integer(number) => Attribute::int(&key, number),
            Scalar::Float(number) => Attribute::double(&key, number),
            Scalar::Text(text) => Attribute::string(&key, sanitize_name(&text)),
        })
    })
}

/// Says how the call failed, if it is known to have.
fn failure(call: &CompletedCall) -> Option<&'static str> {
    if call.event.has(flag::RAISED) {
        return Some("the call raised");
    }
    (call.group?.has_failed == Some(true)).then_some("the framework reported a failure")
}

/// Adds the call's group. An estimated key is the name of a function, so it is not given as a route or a task.
fn add_group(group: &GroupLabel, function: &FunctionEntry, attributes: &mut Vec<Attribute>) {
    attributes.push(Attribute::string("perfx.group.key", sanitize_name(&group.key)));
    attributes.push(Attribute::bool("perfx.group.is_estimate", group.is_estimate));
    if group.is_estimate || !group.is_named() {
        return;
    }
    if function.runs_tasks() {
        attributes.push(Attribute::string("perfx.task.name", sanitize_name(&group.key)));
    } else if let Some((method, route)) = group.method_and_route() {
        attributes.push(Attribute::string("http.request.method", method.unwrap_or(OTHER_METHOD)));
        attributes.push(Attribute::string("http.route", sanitize_name(route)));
    }
}

/// Adds the time of each cause, and the cause and the line that took most of the call.
fn add_causes(call: &CompletedCall, attributes: &mut Vec<Attribute>) {
    let mut split = TimeSplit::default();
    split.add(call);
    for (part, time_ns) in split.times_ns {
        attributes.push(Attribute::int(&format!("perfx.time.{}_ns", part.key()), time_ns));
    }
    let Some(mostly) = call.mostly() else { return };
    attributes.push(Attribute::string("perfx.cause.name", breakdown::key(mostly.cause)));
    if let Some(place) = mostly.place {
        attributes.push(Attribute::string("perfx.cause.function", sanitize_name(&place.function)));
        attributes.push(Attribute::string("perfx.cause.file", sanitize_name(&place.file)));
        attributes.push(Attribute::int("perfx.cause.line", place.line));
    }
}

/// Converts a monotonic timestamp to Unix time. Both clocks are read each time, because they drift apart
/// in a trace that runs for weeks.
fn to_unix_ns(timestamp_ns: u64) -> u64 {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let age_ns = monotonic_ns().saturating_sub(timestamp_ns);
    (now.as_nanos() as u64).saturating_sub(age_ns)
}
