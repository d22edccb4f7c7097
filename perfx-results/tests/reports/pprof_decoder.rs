//! Decodes a pprof profile to text. The messages are declared anew here, from pprof's profile.proto,
//! so that a wrong field number in the writer shows in the snapshot.

use std::io::Read;

use flate2::read::GzDecoder;
use prost::Message;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<StringPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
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
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// A `ValueType` or a `Label`. Each starts with two indices into the table of strings.
#[derive(Message)]
struct StringPair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<StringPair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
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

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

impl Profile {
    fn string(&self, index: u64) -> &str {
        &self.strings[index as usize]
    }

    fn pairs(&self, pairs: &[StringPair]) -> String {
        let show = |pair: &StringPair| format!("{}={}", self.string(pair.first), self.string(pair.second));
        pairs.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    fn location(&self, id: u64) -> String {
        let line = &self.locations.iter().find(|location| location.id == id).unwrap().lines[0];
        let function = self.functions.iter().find(|function| function.id == line.function).unwrap();
        format!("{} {}:{}", self.string(function.name), self.string(function.file), line.number)
    }
}

pub fn to_text(gzipped: &[u8]) -> String {
    let mut encoded = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut encoded).unwrap();
    let profile = Profile::decode(&*encoded).unwrap();

    let mut lines = vec![
        format!("time {}, duration {}, period {}", profile.time_ns, profile.duration_ns, profile.period),
        format!("sample types: {}", profile.pairs(&profile.sample_types)),
        format!("default sample type: {}", profile.string(profile.default_sample_type)),
    ];
    for &comment in &profile.comments {
        lines.push(format!("comment: {}", profile.string(comment)));
    }
    for sample in &profile.samples {
        lines.push(format!("{:?} {}", sample.values, profile.pairs(&sample.labels)));
        for &location in &sample.locations {
            lines.push(format!("    {}", profile.location(location)));
        }
    }
    lines.join("\n")
}
