//! The cards on regions, which a program has measured itself, and the view that a `Profiler` prints.

use super::call_tree;
use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, View};
use super::metric_list::MetricList;
use crate::model::{Distribution, FunctionResult, Trace};
use crate::report::units;
use crate::text::{bytes, count, duration};

const ALL_ROWS: Limit = Limit { summary: usize::MAX, full: usize::MAX };

/// The figures of a call, each with its key and its label.
const FIGURES: [(&str, &str); 13] = [
    ("wall_ns", "Wall time"),
    ("self_ns", "Self time"),
    ("cpu_ns", "CPU time"),
    ("process_cpu_ns", "CPU time, all threads"),
    ("context_switches", "Context switches"),
    ("python_peak_bytes", "Python memory, peak"),
    ("python_current_bytes", "Python memory, kept"),
    ("rss_bytes", "RSS of the process"),
    ("rss_change_bytes", "Change in RSS"),
    ("gc_ns", "Garbage collection"),
    ("gpu_stream_ns", "On the GPU's stream"),
    ("compilation_ns", "Compilation"),
    ("accelerator_ns", "On the accelerator"),
];
const LABEL_WIDTH: usize = 23;

type Statistic = (&'static str, fn(&Distribution) -> f64);

const STATISTICS: [Statistic; 8] = [
    ("total", |wall| wall.total as f64),
    ("min", |wall| wall.min as f64),
    ("max", |wall| wall.max as f64),
    ("mean", |wall| wall.mean),
    ("median", |wall| wall.median as f64),
    ("p95", |wall| wall.p95 as f64),
    ("p99", |wall| wall.p99 as f64),
    ("stddev", |wall| wall.stddev),
];

/// Gives the figures of a region's only call, or their means over its calls.
pub(super) fn call_card(function: &FunctionResult, metrics: &MetricList) -> Card {
    let mut facts = Vec::new();
    if function.calls > 1 {
        facts.push(Fact::unlabelled(Text::summary_only("A call, on average:")));
    }
    for (key, label) in FIGURES {
        let Some(values) = metrics.get(key) else { continue };
        let figure = units::for_key(key)(values.mean);
        let text = match values.resolution {
            Some(step) => {
                format!("about {figure} (small objects are sampled in steps of {})", bytes(step as f64))
            }
            None => figure,
        };
        facts.push(Fact::new(label, text).label_width(LABEL_WIDTH).one_line());
    }
    Card::new(Text::detail(if function.calls > 1 { "A call, on average" } else { "The call" })).with(facts)
}

fn statistics_card(functions: &[FunctionResult]) -> Card {
    let mut table = Table::of(functions, ALL_ROWS)
        .column(Column::name("region"), |function| Cell::code(&function.name))
        .column(Column::figure("calls"), |function| Text::number(function.calls));
    for (title, read) in STATISTICS {
        table = table.column(Column::figure(title).width(7), |function| {
            Cell::or_dash(function.metrics.wall_ns.value().map(|wall| duration(read(wall))))
        });
    }
    Card::untitled(table)
}

/// Gives the statistics of each region, and their tree.
pub fn view(trace: &Trace) -> View {
    let sections = vec![
        Section::new("Regions", [statistics_card(&trace.functions)]),
        Section::new("Tree", [call_tree::tree_card(trace, ALL_ROWS)]),
    ];
    let mut warnings = Vec::new();
    if trace.lost.table_full > 0 {
        let lost = count(trace.lost.table_full, "call");
        warnings
            .push(format!("the figures leave out {lost}, since there are too many regions or levels").into());
    }
    View { sections, warnings, ..View::default() }
}
