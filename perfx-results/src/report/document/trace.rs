//! The report on a trace.

use std::cmp::Reverse;

use super::context::{self, Unavailable};
use super::table::{self, Cell, numbers, words};
use super::units::{self, whole};
use super::{Block, Card, Chapter, Document, FUNCTIONS_DETAILED, FUNCTIONS_LISTED, devices, flame, function};
use crate::model::explanation::ProcessFigures;
use crate::model::{Completeness, Distribution, Ending, FunctionResult, Measured, Node, Trace};
use crate::report::phrases;
use crate::report::stacks::Forest;
use crate::text::{bytes, nanoseconds, percent};

const MOST_NODES: usize = 200;
const MOST_PROCESSES: usize = 20;

fn total_ns(function: &FunctionResult) -> u64 {
    function.metrics.wall_ns.value().map_or(0, |wall| wall.total)
}

/// It stands between the chapters of the first and the second of `called`.
fn overview(called: &[&FunctionResult], all: usize) -> Chapter {
    let most_ns = called.iter().map(|function| total_ns(function)).fold(1, u64::max) as f64;
    let columns = [
        words("function"),
        words("bottleneck"),
        numbers("calls"),
        numbers("errors"),
        numbers("median"),
        numbers("p99"),
        numbers("self"),
        numbers("total"),
    ];
    let rows = table::of(&columns, called.iter().enumerate(), FUNCTIONS_LISTED, |(rank, function)| {
        let seen = function.completeness();
        let percentile = |figure: fn(&Distribution) -> u64| match function.metrics.wall_ns.value() {
            Some(wall) => Cell::from(seen.percentile(nanoseconds(figure(wall)))),
            None => Cell::from("-"),
        };
        let total = |metric: &Measured<Distribution>| match metric.value() {
            Some(values) => Cell::from(seen.total(nanoseconds(values.total))),
            None => Cell::from("-"),
        };
        let caveats = [
            (function.open_call_count > 0).then(|| format!("{} still open", whole(function.open_call_count))),
            (seen != Completeness::Whole).then(|| phrases::coverage(function)),
        ];
        let name =
            Cell::code(&function.name).note(caveats.into_iter().flatten().collect::<Vec<_>>().join(", "));
        let class = &function.bottleneck.class;
        vec![
            Cell { chapter: (rank < FUNCTIONS_DETAILED).then_some(rank + rank.min(1)), ..name },
            Cell::from(class).hue(class),
            seen.total(whole(function.calls)).into(),
            seen.total(whole(function.errors)).into(),
            percentile(|wall| wall.median),
            percentile(|wall| wall.p99),
            total(&function.metrics.self_ns),
            total(&function.metrics.wall_ns).bar(total_ns(function) as f64 / most_ns, "main"),
        ]
    });
    let cut = (called.len() > FUNCTIONS_DETAILED)
        .then(|| format!("; the first {FUNCTIONS_DETAILED} have a chapter"));
    let note = format!(
        "{} of {} were called{}",
        whole(called.len() as u64),
        whole(all as u64),
        cut.unwrap_or_default()
    );
    Chapter::new("Functions", [Card::default().note(note).with(rows)])
}

fn tree(trace: &Trace) -> Chapter {
    let roots = &trace.tree;
    let by_name = phrases::completeness_by_name(trace);
    let mut waiting: Vec<(usize, &Node)> = roots.iter().rev().map(|root| (0, root)).collect();
    let nodes = std::iter::from_fn(|| {
        let (depth, node) = waiting.pop()?;
        waiting.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
        Some((depth, node))
    });
    let most_ns = roots.iter().map(|root| root.wall_ns).max().unwrap_or(0).max(1) as f64;
    let is_flat = roots.iter().all(|root| root.children.is_empty());
    let columns = [words("function"), numbers("calls"), numbers("errors"), numbers("self"), numbers("total")];
    let rows = table::of(&columns, nodes.filter(|_| !is_flat), MOST_NODES, |(depth, node)| {
        let seen = by_name.get(node.function.as_str()).copied().unwrap_or_default();
        vec![
            Cell { depth, ..Cell::code(&node.function) },
            seen.total(whole(node.calls)).into(),
            seen.total(whole(node.errors)).into(),
            seen.total(nanoseconds(node.self_ns)).into(),
            Cell::from(seen.total(nanoseconds(node.wall_ns))).bar(node.wall_ns as f64 / most_ns, "main"),
        ]
    });
    Chapter::new(
        "Call tree",
        [Card::default().note("self is the time outside the traced calls within").with(rows)],
    )
}

fn processes(processes: &[ProcessFigures], unavailable: &mut Unavailable) -> Card {
    let columns = [
        words("process"),
        numbers("of one CPU"),
        numbers("RSS"),
        numbers("peak RSS"),
        numbers("threads"),
        numbers("CPUs allowed"),
        words("CPU quota"),
    ];
    Card::new("Processes").with(table::of(&columns, processes, MOST_PROCESSES, |one| {
        let cpu = unavailable.take("CPU use", &format!("process {}", one.pid), &one.cpu_percent);
        let quota = one.cpu_quota.as_ref().map(|quota| {
            match unavailable.take("CPU quota", &format!("process {}", one.pid), quota) {
                Some(quota) => format!(
                    "{} CPUs; throttled for {}",
                    units::plain(quota.cpus),
                    nanoseconds(quota.throttled_ns)
                ),
                None => "unavailable".to_owned(),
            }
        });
        let figures = [
            cpu.map_or_else(|| "-".to_owned(), |cpu| percent(cpu / 100.0)),
            bytes(one.rss_bytes as f64),
            bytes(one.peak_rss_bytes as f64),
            whole(one.threads),
            one.affinity.len().to_string(),
            quota.unwrap_or_else(|| "none".to_owned()),
        ];
        let name = Cell::from(one.pid.to_string()).note(if one.read_at_end {
            ""
        } else {
            "last read before it exited"
        });
        [name].into_iter().chain(figures.map(Cell::from)).collect()
    }))
}

fn session(trace: &Trace, lost: Option<String>) -> Card {
    let ending = match trace.ended_by {
        Ending::Duration => "--duration",
        Ending::Count => "--count",
        Ending::Signal => "a signal",
        Ending::TargetExit => "the target's exit",
    };
    let facts = [
        ("process", Some(trace.target.pid.to_string())),
        ("executable", trace.target.executable.clone()),
        ("command", trace.target.command.as_ref().map(|words| words.join(" "))),
        ("exit status", trace.target.exit_status.map(|status| status.to_string())),
        ("length", Some(format!("{}, ended by {ending}", nanoseconds(trace.duration_ns)))),
        ("probes", Some(phrases::overhead(&trace.overhead))),
        ("lost", Some(lost.unwrap_or_else(|| "nothing".to_owned()))),
        ("run", Some(trace.run_id.clone())),
    ];
    Card::new("Trace")
        .narrow()
        .with(Block::facts(facts.into_iter().filter_map(|(label, fact)| Some((label, fact?)))))
}

impl Document {
    pub fn of_trace(trace: &Trace) -> Self {
        let mut called: Vec<&FunctionResult> =
            trace.functions.iter().filter(|one| one.was_called()).collect();
        // A hung call is a finding too.
        called.sort_by_key(|function| {
            let ages = function.open_calls.iter().map(|call| call.age_ns);
            Reverse(ages.fold(total_ns(function), u64::saturating_add))
        });
        let (mut chapters, mut unavailable) = (Vec::new(), Unavailable::default());

        for (rank, one) in called.iter().take(FUNCTIONS_DETAILED).enumerate() {
            let chapter = function::chapter(one, trace.duration_ns, &mut unavailable);
            chapters.push(Chapter {
                is_folded: rank > 0,
                finding: (rank > 0).then(|| function::finding(one)),
                ..chapter
            });
        }
        if trace.functions.len() > 1 {
            chapters.insert(chapters.len().min(1), overview(&called, trace.functions.len()));
        }
        for idle in trace.functions.iter().filter(|one| !one.was_called()) {
            unavailable.take("every metric", &idle.name, &idle.metrics.wall_ns);
        }
        chapters.push(tree(trace));
        match Forest::of(trace) {
            Ok(forest) => chapters.push(flame::chapter(&forest, &trace.functions, &mut unavailable)),
            Err(reason) => unavailable.add("stacks, for flame graphs", "", &reason),
        }
        chapters.push(devices::chapter(&trace.devices, &mut unavailable));
        if let Some(penalty) = &trace.overhead.copy_penalty {
            unavailable.take("the exposure to the copy penalty", "", &penalty.exposure);
        }
        let (processes, lost) =
            (processes(&trace.processes, &mut unavailable), context::losses(trace.lost.by_cause()));
        chapters.push(unavailable.chapter());
        chapters.push(Chapter::new(
            "Environment",
            [session(trace, lost), context::machine(&trace.environment, []), processes],
        ));

        let mut setting = context::setting(&trace.started_at, &trace.environment);
        setting.insert(0, phrases::extent(trace));
        let failure = trace
            .target
            .exit_status
            .filter(|&status| status != 0 && trace.target.command.is_some())
            .map(|status| format!("the command ended with exit status {status}"));
        // A call that was under way at the attach is no fault.
        let faults = trace.lost.by_cause().into_iter().filter(|(_, cause)| *cause != "start not seen");
        let lost = context::losses(faults).map(|lost| format!("events were lost: {lost}"));
        let warnings = lost.into_iter().chain(failure).chain(trace.warnings.iter().cloned()).collect();
        let main = called.first().copied().or(trace.functions.first());
        Self::new("trace", setting, main.map(function::finding), warnings, chapters)
    }
}
