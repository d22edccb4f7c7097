//! Writes a trace's calls and waits as trace events, which Perfetto and Chrome's developer tools show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::time::SystemTime;

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::model::timeline::{Span, Timeline, Wait};
use crate::model::{Call, Measured, Pid, Trace, breakdown};
use crate::report::format_definition::{Definition, Rendered, Renderer};
use crate::report::{clip, phrases};
use crate::text::{count, nanoseconds};

pub const FORMAT: Definition = Definition {
    name: "chrome",
    aliases: &["perfetto", "trace-event"],
    help: "Trace events for Perfetto, for a trace",
    noun: "trace events",
    // The files end in .json, which chooses the JSON format.
    extensions: &[],
    is_binary: false,
    renderer: Renderer::Trace(render),
};

/// The limit on a timeline's calls and waits, which is ten times what perfx records.
const MAX_SLICES: usize = 1_000_000;
/// No process or thread has so high an id, so it is free for the tracks of perfx's own notes.
const NOTES_PID: i64 = 1 << 22;
const OMISSIONS_TRACK: Track = Track { pid: NOTES_PID, tid: NOTES_PID };
const WARNINGS_TRACK: Track = Track { pid: NOTES_PID, tid: NOTES_PID + 1 };
/// The `started_at` of one of the slowest calls is truncated to microseconds, so it differs a little from the
/// same call's start in the timeline. The two are matched if they fall in the same or in neighbouring buckets
/// of this size.
const START_BUCKET_NS: i128 = 4_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Track {
    pid: i64,
    tid: i64,
}

impl Track {
    fn new(pid: Pid, thread: u32) -> Self {
        Self { pid: pid.0.into(), tid: thread.into() }
    }

    fn process_name(self) -> &'static str {
        if self.pid == NOTES_PID { "perfx" } else { "Python" }
    }

    fn thread_name(self) -> &'static str {
        match self {
            OMISSIONS_TRACK => "omitted",
            Self { pid: NOTES_PID, .. } => "warnings",
            Self { pid, tid } if pid == tid => "main thread",
            _ => "thread",
        }
    }
}

/// A stretch of time on a track: a call, a wait or a note.
struct Slice<'a> {
    track: Track,
    /// The time since the start of the trace. In a merged result it can be negative.
    start_ns: i128,
    time_ns: u64,
    name: &'a str,
    category: &'static str,
    /// Whether the slice is drawn on its thread's track, nested in the slices around it. Otherwise it is
    /// written as an async event.
    may_nest: bool,
    arguments: Map<String, Value>,
}

impl Slice<'_> {
    fn end_ns(&self) -> i128 {
        self.start_ns + i128::from(self.time_ns)
    }
}

/// What identifies a call, both among the slowest and in the timeline.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallKey {
    function: usize,
    track: Track,
    wall_ns: u64,
    start_bucket: i128,
}

/// The slowest calls of every function, each with its start in nanoseconds since the start of the trace.
struct SlowestCalls<'a>(BTreeMap<CallKey, (&'a Call, i128)>);

fn unix_time_ns(date: &str) -> Option<i128> {
    let since_epoch = humantime::parse_rfc3339(date).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    since_epoch.as_nanos().try_into().ok()
}

impl<'a> SlowestCalls<'a> {
    fn of(trace: &'a Trace) -> Self {
        let mut calls = BTreeMap::new();
        let Some(trace_start_ns) = unix_time_ns(&trace.started_at) else { return Self(calls) };
        for (index, function) in trace.functions.iter().enumerate() {
            for call in &function.slowest_calls {
                let Some(call_start_ns) = unix_time_ns(&call.started_at) else { continue };
                let start_ns = call_start_ns - trace_start_ns;
                let key = CallKey {
                    function: index,
                    track: Track::new(call.pid, call.thread),
                    wall_ns: call.wall_ns,
                    start_bucket: start_ns.div_euclid(START_BUCKET_NS),
                };
                calls.insert(key, (call, start_ns));
            }
        }
        Self(calls)
    }

    /// Takes out the slow call that is the same as this call in the timeline, if there is one.
    fn take(&mut self, span: &Span) -> Option<&'a Call> {
        let bucket = i128::from(span.start_ns).div_euclid(START_BUCKET_NS);
        let track = Track::new(span.pid, span.thread);
        let key =
            |start_bucket| CallKey { function: span.function, track, wall_ns: span.wall_ns, start_bucket };
        let (call, _) =
            [bucket, bucket - 1, bucket + 1].into_iter().find_map(|bucket| self.0.remove(&key(bucket)))?;
        Some(call)
    }
}

fn slow_call_arguments(call: &Call) -> Map<String, Value> {
    let mut arguments = Map::new();
    let mut add = |key: &str, text: String| arguments.insert(key.to_owned(), text.into());
    add("slowest", "one of this function's slowest calls".to_owned());
    if let Some(split) = &call.split {
        add("cpu", nanoseconds(split.cpu_ns));
        for (key, time_ns) in [("runqueue", split.runqueue_ns), ("blocked", split.blocked_ns)] {
            if let Some(time_ns) = time_ns {
                add(key, nanoseconds(time_ns));
            }
        }
    }
    if let Some(part) = call.details.as_ref().and_then(|details| details.mostly.as_ref()) {
        add("mostly", clip::name(&phrases::time_spent(part)));
    }
    arguments
}

fn call_category(has_raised: bool) -> &'static str {
    if has_raised { "call,raised" } else { "call" }
}

/// Gives a slice for each call in the timeline, and for each of the slowest calls that the timeline lacks.
fn call_slices<'a>(trace: &Trace, timeline: &Timeline, names: &'a [String]) -> Vec<Slice<'a>> {
    let mut slowest = SlowestCalls::of(trace);
    let mut slices = Vec::new();
    for span in &timeline.calls {
        let Some(name) = names.get(span.function) else { continue };
        slices.push(Slice {
            track: Track::new(span.pid, span.thread),
            start_ns: span.start_ns.into(),
            time_ns: span.wall_ns,
            name,
            category: call_category(span.error),
            may_nest: !span.was_suspended,
            arguments: slowest.take(span).map(slow_call_arguments).unwrap_or_default(),
        });
    }
    for (key, (call, start_ns)) in slowest.0 {
        let may_have_been_suspended = match &call.split {
            Some(split) => split.suspended_ns > 0,
            None => trace.functions[key.function].metrics.suspended_ns.is_some(),
        };
        slices.push(Slice {
            track: key.track,
            start_ns,
            time_ns: call.wall_ns,
            name: &names[key.function],
            category: call_category(call.error),
            may_nest: !may_have_been_suspended,
            arguments: slow_call_arguments(call),
        });
    }
    slices
}

/// Gives the calls that were still open, each of which ends with the trace.
fn open_call_slices<'a>(trace: &Trace, names: &'a [String]) -> Vec<Slice<'a>> {
    let mut slices = Vec::new();
    for (function, name) in trace.functions.iter().zip(names) {
        for call in &function.open_calls {
            let pid = i64::from(call.pid.0);
            slices.push(Slice {
                track: Track { pid, tid: call.thread.map_or(pid, i64::from) },
                start_ns: trace.duration_ns.saturating_sub(call.age_ns).into(),
                time_ns: call.age_ns.min(trace.duration_ns),
                name,
                category: "open",
                may_nest: false,
                arguments: Map::from_iter([(
                    "open".to_owned(),
                    "it had not ended when the trace did".into(),
                )]),
            });
        }
    }
    slices
}

fn wait_slice(wait: &Wait) -> Slice<'_> {
    let mut arguments = Map::new();
    if let Some(place) = &wait.place {
        arguments.insert("at".to_owned(), clip::name(&format!("{place} {}", place.function)).into());
    }
    Slice {
        track: Track::new(wait.pid, wait.thread),
        start_ns: wait.start_ns.into(),
        time_ns: wait.time_ns,
        name: breakdown::words(wait.cause),
        category: "wait",
        may_nest: true,
        arguments,
    }
}

/// Gives a note that runs from the start of the trace until `end_ns`.
fn note_slice(track: Track, note: &str, end_ns: u64) -> Slice<'_> {
    Slice {
        track,
        start_ns: 0,
        time_ns: end_ns,
        name: note,
        category: "note",
        may_nest: true,
        arguments: Map::new(),
    }
}

/// Says which calls the timeline lacks, and gives the time up to which it lacks them.
fn omission(trace: &Trace) -> Option<(String, u64)> {
    match &trace.timeline {
        Measured::Unavailable { unavailable } => Some((
            format!("Only the slowest calls are shown: {}", clip::name(unavailable)),
            trace.duration_ns,
        )),
        Measured::Value(Timeline { omitted_calls: 0, .. }) => None,
        Measured::Value(Timeline { omitted_calls, calls, .. }) => {
            let omitted = count(*omitted_calls, "earlier call");
            let until_ns =
                calls.first().map_or(trace.duration_ns, |call| call.start_ns.saturating_add(call.wall_ns));
            Some((format!("Omitted: {omitted}, with their waits; only the slowest are shown"), until_ns))
        }
    }
}

/// Sorts the slices. A slice that overlaps another on its thread only in part becomes an async event, since a
/// viewer would otherwise drop it.
fn sort_and_nest(slices: &mut [Slice]) {
    slices.sort_by_key(|slice| (slice.track, slice.start_ns, Reverse(slice.time_ns), slice.category));
    for thread in slices.chunk_by_mut(|left, right| left.track == right.track) {
        let mut enclosing_ends: Vec<i128> = Vec::new();
        for slice in thread.iter_mut().filter(|slice| slice.may_nest) {
            while enclosing_ends.pop_if(|end_ns| *end_ns <= slice.start_ns).is_some() {}
            if enclosing_ends.last().is_none_or(|&end_ns| slice.end_ns() <= end_ns) {
                enclosing_ends.push(slice.end_ns());
            } else {
                slice.may_nest = false;
            }
        }
    }
}

fn microseconds(time_ns: i128) -> f64 {
    time_ns as f64 / 1e3
}

/// The elements of the `traceEvents` array, one on each line. Each is written as it is made, since
/// a million of them as JSON values would take far more memory.
#[derive(Default)]
struct EventList(String);

impl EventList {
    fn push(&mut self, event: &Value) {
        let separator = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{separator}\n{event}");
    }

    fn push_metadata(&mut self, track: Track, kind: &str, name: &str) {
        self.push(&json!({"ph": "M", "cat": "__metadata", "name": kind, "pid": track.pid, "tid": track.tid,
            "ts": 0, "args": {"name": name}}));
    }

    fn name_tracks(&mut self, slices: &[Slice]) {
        let tracks: BTreeSet<Track> = slices.iter().map(|slice| slice.track).collect();
        let mut named_pid = None;
        for track in tracks {
            if named_pid != Some(track.pid) {
                self.push_metadata(track, "process_name", track.process_name());
                named_pid = Some(track.pid);
            }
            self.push_metadata(track, "thread_name", track.thread_name());
        }
    }

    /// Adds a complete event (`X`) for a slice that nests, and otherwise an async pair (`b` and `e`)
    /// under `id`. Times are written relative to `origin_ns`.
    fn push_slice(&mut self, slice: &Slice, id: usize, origin_ns: i128) {
        let event = |phase: &str, at_ns: i128, key: &str, value: Value, arguments: &Map<String, Value>| {
            json!({"ph": phase, "cat": slice.category, "name": slice.name, "pid": slice.track.pid,
                "tid": slice.track.tid, "ts": microseconds(at_ns - origin_ns), key: value, "args": arguments})
        };
        if slice.may_nest {
            let duration = microseconds(slice.time_ns.into());
            self.push(&event("X", slice.start_ns, "dur", duration.into(), &slice.arguments));
        } else {
            let id = json!({"local": format!("{id:#x}")});
            self.push(&event("b", slice.start_ns, "id2", id.clone(), &slice.arguments));
            self.push(&event("e", slice.end_ns(), "id2", id, &Map::new()));
        }
    }
}

fn render(trace: &Trace) -> Result<Rendered> {
    let empty_timeline = Timeline::default();
    let timeline = trace.timeline.value().unwrap_or(&empty_timeline);
    if timeline.calls.len() + timeline.waits.len() > MAX_SLICES {
        return Err(Error::refusal(
            format!("the timeline is over the limit of {MAX_SLICES} calls and waits"),
            "check that it is the right file",
        ));
    }
    let names: Vec<String> = trace.functions.iter().map(|function| clip::name(&function.name)).collect();
    let omission = omission(trace);
    let caveats = phrases::caveats(trace);

    let mut slices = call_slices(trace, timeline, &names);
    slices.extend(timeline.waits.iter().map(wait_slice));
    // An open call's start is its age before the trace's end. A trace without a timeline may be a merged one,
    // which has no single end, so its open calls are left out.
    if trace.timeline.value().is_some() {
        slices.extend(open_call_slices(trace, &names));
    }
    if let Some((note, until_ns)) = &omission {
        slices.push(note_slice(OMISSIONS_TRACK, note, *until_ns));
    }
    slices.extend(caveats.iter().map(|caveat| note_slice(WARNINGS_TRACK, caveat, trace.duration_ns)));
    sort_and_nest(&mut slices);

    let mut events = EventList::default();
    events.name_tracks(&slices);
    let origin_ns = slices.iter().map(|slice| slice.start_ns).fold(0, i128::min);
    for (id, slice) in slices.into_iter().enumerate() {
        events.push_slice(&slice, id, origin_ns);
    }
    let about = json!({"run_id": clip::name(&trace.run_id), "started_at": clip::name(&trace.started_at)});
    Ok(format!(
        "{{\"traceEvents\": [{}\n], \"displayTimeUnit\": \"ns\", \"otherData\": {about}}}\n",
        events.0
    )
    .into())
}
