//! Writes a trace's stacks as a gzipped pprof profile. The field numbers are those of pprof's profile.proto.

use std::io::Write;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use crate::error::{Context, Result};
use crate::model::Trace;
use crate::model::breakdown::{self, Cause};
use crate::report::checked_stacks::{CheckedStacks, StackTotal};
use crate::report::format_definition::{Definition, Rendered, Renderer};
use crate::report::{clip, phrases};

pub const FORMAT: Definition = Definition {
    name: "pprof",
    aliases: &[],
    help: "A profile for pprof, for a trace",
    noun: "a pprof profile",
    extensions: &[".pprof", ".pb.gz"],
    is_binary: true,
    renderer: Renderer::Trace(render),
};

const NANOSECONDS: &str = "nanoseconds";
/// The name and the unit of each of a sample's values.
const SAMPLE_TYPES: [(&str, &str); 5] = [
    ("samples", "count"),
    ("cpu", NANOSECONDS),
    ("waits", "count"),
    ("off_cpu", NANOSECONDS),
    ("wall", NANOSECONDS),
];
const MAPPING_ID: u64 = 1;

/// In this message and those within it, text is given by its index in `strings`, and ids count from 1.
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
    /// The stack, from the innermost frame outwards.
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

/// The profile's one mapping, which tells pprof that there is no binary to look symbols up in.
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

/// pprof's `system_name` field is left out. If it were set, pprof would take the name `<module>` for a C++
/// template argument, and strip it.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// The tables that a profile's other messages refer to.
#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    /// Each function is the indices of its name and its file among the strings.
    functions: IndexSet<(u64, u64)>,
    locations: Vec<Location>,
}

impl Tables {
    fn string_index(&mut self, text: &str) -> u64 {
        self.strings.insert_full(text.to_owned()).0 as u64
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.string_index(kind), unit: self.string_index(unit) }
    }

    /// Adds a location, and gives its id.
    fn add_location(&mut self, function: &str, file: &str, line: u32) -> u64 {
        let name = self.string_index(&clip::name(function));
        let file = self.string_index(&clip::name(file));
        let function = self.functions.insert_full((name, file)).0 as u64 + 1;
        let id = self.locations.len() as u64 + 1;
        self.locations.push(Location {
            id,
            mapping: MAPPING_ID,
            lines: vec![Line { function, number: line.into() }],
        });
        id
    }
}

fn saturating_i64(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Gives a sample's values, in the order of [`SAMPLE_TYPES`].
fn sample_values(cause: Cause, StackTotal { time_ns, count }: StackTotal) -> Vec<i64> {
    let values =
        if cause.is_sampled() { [count, time_ns, 0, 0, time_ns] } else { [0, 0, count, time_ns, time_ns] };
    values.map(saturating_i64).into()
}

fn samples(stacks: &CheckedStacks, tables: &mut Tables) -> Vec<Sample> {
    let places = stacks.stacks.places.iter();
    let location_ids: Vec<u64> =
        places.map(|place| tables.add_location(&place.function, &place.file, place.line)).collect();
    let outside_python = tables.add_location("[no Python frame]", "", 0);

    let mut samples = Vec::new();
    for (&(frame, cause), &total) in &stacks.totals {
        let locations = match frame {
            Some(_) => stacks.place_indices(frame).map(|place| location_ids[place]).collect(),
            None => vec![outside_python],
        };
        let label =
            Label { key: tables.string_index("cause"), text: tables.string_index(breakdown::key(cause)) };
        samples.push(Sample { locations, values: sample_values(cause, total), labels: vec![label] });
    }
    samples
}

fn unix_time_ns(date: &str) -> Option<i64> {
    let since_epoch = humantime::parse_rfc3339(date).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(saturating_i64(since_epoch.as_nanos()))
}

fn profile(trace: &Trace, stacks: &CheckedStacks) -> Profile {
    let mut tables = Tables::default();
    // pprof requires the first string to be empty.
    tables.string_index("");
    let samples = samples(stacks, &mut tables);
    let sample_types = SAMPLE_TYPES.map(|(kind, unit)| tables.value_type(kind, unit)).into();
    let period_type = Some(tables.value_type("cpu", NANOSECONDS));
    let comments = phrases::caveats(trace).iter().map(|caveat| tables.string_index(caveat)).collect();
    let default_sample_type = tables.string_index("wall");
    Profile {
        sample_types,
        samples,
        mappings: vec![Mapping { id: MAPPING_ID, has_functions: true, has_files: true, has_lines: true }],
        locations: tables.locations,
        functions: (1..)
            .zip(tables.functions)
            .map(|(id, (name, file))| Function { id, name, file })
            .collect(),
        strings: tables.strings.into_iter().collect(),
        time_ns: unix_time_ns(&trace.started_at).unwrap_or(0),
        duration_ns: saturating_i64(trace.duration_ns),
        period_type,
        period: saturating_i64(stacks.stacks.sample_period_ns),
        comments,
        default_sample_type,
    }
}

fn render(trace: &Trace) -> Result<Rendered> {
    let stacks = CheckedStacks::required(trace)?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile(trace, &stacks).encode_to_vec()).or_fail("compress the profile")?;
    Ok(Rendered { bytes: gzip.finish().or_fail("compress the profile")?, warnings: stacks.caveats() })
}
