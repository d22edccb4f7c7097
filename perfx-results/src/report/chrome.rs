//! A trace's calls and waits as trace events, which Perfetto and Chrome's developer tools show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::time::SystemTime;

use serde_json::{Map, Value, json};

use super::phrases::{self, mostly};
use super::units::{name, sentence};
use crate::error::{Error, Result};
use crate::model::breakdown::words;
use crate::model::timeline::{Timeline, Wait};
use crate::model::{Call, Measured, Trace};
use crate::text::{count, nanoseconds};

/// No process or thread has so high an id, so it is free for perfx's own tracks.
const NOTES: i64 = 1 << 22;
/// Ten times what perfx records.
const MAX_SLICES: usize = 1_000_000;

/// A stretch of time. One that nests in the others of its thread is drawn there.
struct Slice<'a> {
    /// The process and the thread.
    track: (i64, i64),
    /// Since the start of the trace. In a merged result it can be before that.
    start_ns: i128,
    time_ns: u64,
    name: &'a str,
    category: &'static str,
    may_nest: bool,
    arguments: Map<String, Value>,
}

impl Slice<'_> {
    fn end_ns(&self) -> i128 {
        self.start_ns + i128::from(self.time_ns)
    }
}

fn unix_ns(date: &str) -> Option<i128> {
    humantime::parse_rfc3339(date)
        .ok()?
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?
        .as_nanos()
        .try_into()
        .ok()
}

fn describe(call: &Call) -> Map<String, Value> {
    let mut facts = vec![("slowest", "one of this function's slowest calls".to_owned())];
    if let Some(split) = &call.split {
        let times = [("cpu", split.cpu_ns), ("runqueue", split.runqueue_ns), ("blocked", split.blocked_ns)];
        facts.extend(times.map(|(label, time_ns)| (label, nanoseconds(time_ns))));
    }
    facts.extend(
        call.details.as_ref().and_then(|details| Some(("mostly", name(&mostly(details.mostly.as_ref()?))))),
    );
    facts.into_iter().map(|(label, fact)| (label.to_owned(), fact.into())).collect()
}

fn category(error: bool) -> &'static str {
    if error { "call,raised" } else { "call" }
}

/// The latest, and the slowest however long ago they were.
fn calls<'a>(trace: &Trace, timeline: &Timeline, names: &'a [String]) -> Vec<Slice<'a>> {
    let functions = trace.functions.iter().enumerate();
    let slowest =
        functions.flat_map(|(index, function)| function.slowest_calls.iter().map(move |call| (index, call)));
    let started_ns = unix_ns(&trace.started_at);
    let dated =
        slowest.filter_map(|(index, call)| Some((index, call, unix_ns(&call.started_at)? - started_ns?)));
    // A date is cut to microseconds, so a call's two starts are a little apart.
    let moment = |start_ns: i128| start_ns.div_euclid(4_000);
    let mut slowest: BTreeMap<_, _> = dated
        .map(|(index, call, start_ns)| {
            ((index, call.pid, call.thread, call.wall_ns, moment(start_ns)), (call, start_ns))
        })
        .collect();

    let mut slices = Vec::new();
    for span in &timeline.calls {
        let Some(name) = names.get(span.function) else { continue };
        let same = |near| {
            slowest.remove(&(
                span.function,
                span.pid,
                span.thread,
                span.wall_ns,
                moment(span.start_ns.into()) + near,
            ))
        };
        slices.push(Slice {
            track: (span.pid.0.into(), span.thread.into()),
            start_ns: span.start_ns.into(),
            time_ns: span.wall_ns,
            name,
            category: category(span.error),
            may_nest: !span.was_suspended,
            arguments: [0, -1, 1]
                .into_iter()
                .find_map(same)
                .map(|(call, _)| describe(call))
                .unwrap_or_default(),
        });
    }
    slices.extend(slowest.into_iter().map(|((index, ..), (call, start_ns))| Slice {
        track: (call.pid.0.into(), call.thread.into()),
        start_ns,
        time_ns: call.wall_ns,
        name: &names[index],
        category: category(call.error),
        may_nest:
            call.split.as_ref().map_or(trace.functions[index].metrics.suspended_ns.is_none(), |split| {
                split.suspended_ns == 0
            }),
        arguments: describe(call),
    }));
    slices
}

/// They end with the trace.
fn open_calls<'a>(trace: &'a Trace, names: &'a [String]) -> impl Iterator<Item = Slice<'a>> {
    trace.functions.iter().zip(names).flat_map(move |(function, name)| {
        function.open_calls.iter().map(move |call| Slice {
            track: (call.pid.0.into(), call.thread.map_or(call.pid.0.into(), i64::from)),
            start_ns: trace.duration_ns.saturating_sub(call.age_ns).into(),
            time_ns: call.age_ns.min(trace.duration_ns),
            name,
            category: "open",
            may_nest: false,
            arguments: Map::from_iter([("open".to_owned(), "it had not ended when the trace did".into())]),
        })
    })
}

fn wait(wait: &Wait) -> Slice<'_> {
    let place =
        wait.place.iter().map(|place| ("at".to_owned(), name(&format!("{place} {}", place.function)).into()));
    Slice {
        track: (wait.pid.0.into(), wait.thread.into()),
        start_ns: wait.start_ns.into(),
        time_ns: wait.time_ns,
        name: words(wait.cause),
        category: "wait",
        may_nest: true,
        arguments: place.collect(),
    }
}

/// What is missing, and up to when.
fn omission(trace: &Trace) -> Option<(String, u64)> {
    match &trace.timeline {
        Measured::Unavailable { unavailable } => {
            Some((format!("Only the slowest calls are shown: {}", name(unavailable)), trace.duration_ns))
        }
        Measured::Value(Timeline { omitted_calls: 0, .. }) => None,
        Measured::Value(Timeline { omitted_calls, calls, .. }) => Some((
            format!(
                "Omitted: {}, with their waits; only the slowest are shown",
                count(*omitted_calls, "earlier call")
            ),
            calls.first().map_or(trace.duration_ns, |call| call.start_ns.saturating_add(call.wall_ns)),
        )),
    }
}

/// A viewer drops a slice that overlaps another of its thread in part, so that gets a lane of its own.
fn arrange(slices: &mut [Slice]) {
    slices.sort_by_key(|slice| (slice.track, slice.start_ns, Reverse(slice.time_ns), slice.category));
    for thread in slices.chunk_by_mut(|left, right| left.track == right.track) {
        let mut ends: Vec<i128> = Vec::new();
        for slice in thread.iter_mut().filter(|slice| slice.may_nest) {
            while ends.pop_if(|end_ns| *end_ns <= slice.start_ns).is_some() {}
            slice.may_nest = ends.last().is_none_or(|&end_ns| slice.end_ns() <= end_ns);
            ends.extend(slice.may_nest.then(|| slice.end_ns()));
        }
    }
}

fn microseconds(time_ns: i128) -> f64 {
    time_ns as f64 / 1e3
}

fn events(slices: Vec<Slice>, mut add: impl FnMut(Value)) {
    let tracks: BTreeSet<(i64, i64)> = slices.iter().map(|slice| slice.track).collect();
    let mut named = None;
    for (pid, tid) in tracks {
        let labels = match (pid, tid) {
            (NOTES, NOTES) => ["perfx", "omitted"],
            (NOTES, _) => ["perfx", "warnings"],
            _ => ["Python", if pid == tid { "main thread" } else { "thread" }],
        };
        let kinds = ["process_name", "thread_name"].into_iter().zip(labels);
        for (kind, label) in kinds.skip(usize::from(named.replace(pid) == Some(pid))) {
            add(
                json!({"ph": "M", "cat": "__metadata", "name": kind, "pid": pid, "tid": tid, "ts": 0, "args": {"name": label}}),
            );
        }
    }
    let origin_ns = slices.iter().map(|slice| slice.start_ns).fold(0, i128::min);
    for (id, slice) in slices.into_iter().enumerate() {
        let ((pid, tid), end_ns) = (slice.track, slice.end_ns());
        let event = |phase: &str, at_ns: i128, (key, value): (&str, Value), arguments: Map<String, Value>| {
            let time = microseconds(at_ns - origin_ns);
            json!({"ph": phase, "cat": slice.category, "name": slice.name, "pid": pid, "tid": tid, "ts": time, key: value, "args": arguments})
        };
        if slice.may_nest {
            add(event(
                "X",
                slice.start_ns,
                ("dur", microseconds(slice.time_ns.into()).into()),
                slice.arguments,
            ));
        } else {
            let id = json!({"local": format!("{id:#x}")});
            add(event("b", slice.start_ns, ("id2", id.clone()), slice.arguments));
            add(event("e", end_ns, ("id2", id), Map::new()));
        }
    }
}

pub fn render(trace: &Trace) -> Result<String> {
    let none = Timeline::default();
    let timeline = trace.timeline.value().unwrap_or(&none);
    if timeline.calls.len() + timeline.waits.len() > MAX_SLICES {
        return Err(Error::refusal(
            format!("the timeline is over the limit of {MAX_SLICES} calls and waits"),
            "check that it is the right file",
        ));
    }
    let names: Vec<String> = trace.functions.iter().map(|function| name(&function.name)).collect();
    let mut slices = calls(trace, timeline, &names);
    slices.extend(timeline.waits.iter().map(wait));
    // Without a timeline it may be merged, and then has no one end to count an age back from.
    slices.extend(open_calls(trace, &names).filter(|_| trace.timeline.value().is_some()));
    let mut warnings: Vec<String> = phrases::all_lower_bounds(trace).collect();
    warnings.extend(trace.warnings.iter().map(|warning| format!("Warning: {}", sentence(warning))));
    let omission = omission(trace);
    let notes = omission.iter().map(|(note, until_ns)| (NOTES, note, *until_ns));
    let notes = notes.chain(warnings.iter().map(|warning| (NOTES + 1, warning, trace.duration_ns)));
    slices.extend(notes.map(|(thread, name, time_ns)| Slice {
        track: (NOTES, thread),
        start_ns: 0,
        time_ns,
        name,
        category: "note",
        may_nest: true,
        arguments: Map::new(),
    }));
    arrange(&mut slices);

    let mut text = String::from("{\"traceEvents\": [");
    let mut separator = "";
    events(slices, |event| {
        let _ = write!(text, "{}\n{event}", std::mem::replace(&mut separator, ","));
    });
    let about = json!({"run_id": name(&trace.run_id), "started_at": name(&trace.started_at)});
    Ok(format!("{text}\n], \"displayTimeUnit\": \"ns\", \"otherData\": {about}}}\n"))
}
