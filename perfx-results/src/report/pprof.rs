//! A trace's stacks as a gzipped pprof profile. The field numbers are those of its profile.proto.

use std::collections::HashMap;
use std::io::Write;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::phrases;
use super::stacks::{Amount, Forest};
use super::units::{name, sentence};
use crate::error::{Context, Result};
use crate::model::Trace;
use crate::model::breakdown::{Cause, key};

const NANOSECONDS: &str = "nanoseconds";
const SAMPLE_TYPES: [(&str, &str); 5] = [
    ("samples", "count"),
    ("cpu", NANOSECONDS),
    ("waits", "count"),
    ("off_cpu", NANOSECONDS),
    ("wall", NANOSECONDS),
];

/// Text is given by its index in `strings`, and ids count from 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_ns: i64,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// From the inside out.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

/// It tells pprof that there is no binary to look symbols up in.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_lines: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

/// It has no system name, or pprof would take `<module>` for a C++ template and cut it out.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
}

impl Builder {
    fn text(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn value_type(&mut self, (kind, unit): (&str, &str)) -> ValueType {
        ValueType { kind: self.text(kind), unit: self.text(unit) }
    }

    fn add_location(&mut self, function: &str, file: &str, line: u32) -> u64 {
        let (name, file) = (self.text(&name(function)), self.text(&name(file)));
        let Profile { functions, locations, .. } = &mut self.profile;
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, file });
            functions.len() as u64
        });
        let id = locations.len() as u64 + 1;
        locations.push(Location { id, mapping: 1, lines: vec![Line { function, number: line.into() }] });
        id
    }
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn render(trace: &Trace) -> Result<Vec<u8>> {
    let (forest, mut builder) = (Forest::required(trace)?, Builder::default());
    builder.text("");
    let places = forest.stacks.places.iter();
    let ids: Vec<u64> =
        places.map(|place| builder.add_location(&place.function, &place.file, place.line)).collect();
    let nowhere = builder.add_location("[no Python frame]", "", 0);
    let sample = |(&(frame, cause), &Amount { time_ns, count }): (&(Option<u32>, Cause), &Amount)| {
        let values = if cause.is_sampled() {
            [count, time_ns, 0, 0, time_ns]
        } else {
            [0, 0, count, time_ns, time_ns]
        };
        Sample {
            locations: forest
                .places(frame)
                .map(|place| ids[place])
                .chain(frame.is_none().then_some(nowhere))
                .collect(),
            values: values.map(signed).into(),
            labels: vec![Label { key: builder.text("cause"), text: builder.text(key(cause)) }],
        }
    };
    let started = humantime::parse_rfc3339(&trace.started_at).ok();
    let warnings = trace.warnings.iter().map(|warning| format!("Warning: {}", sentence(warning)));
    let profile = Profile {
        samples: forest.amounts.iter().map(sample).collect(),
        sample_types: SAMPLE_TYPES.map(|kind| builder.value_type(kind)).into(),
        mappings: vec![Mapping { id: 1, has_functions: true, has_files: true, has_lines: true }],
        time_ns: started
            .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
            .map_or(0, |time| signed(time.as_nanos())),
        duration_ns: signed(trace.duration_ns),
        period_type: Some(builder.value_type(("cpu", NANOSECONDS))),
        period: signed(forest.stacks.sample_period_ns),
        comments: phrases::all_lower_bounds(trace)
            .chain(warnings)
            .map(|comment| builder.text(&comment))
            .collect(),
        default_sample_type: builder.text("wall"),
        ..builder.profile
    };
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    zipped.write_all(&profile.encode_to_vec()).and_then(|()| zipped.finish()).or_fail("compress the profile")
}
