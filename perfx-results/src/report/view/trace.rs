//! The view of a trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::cells::{count_cell, percentile_cell, total_cell};
use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, View, Visibility};
use super::environment::{self, optional_fact};
use super::groups::{self, LocatedGroup};
use super::unavailable::Unavailable;
use super::{
    bottleneck, call_tree, calls, devices, findings, flame_graph, loop_stalls, processes, traced_function,
    values,
};
use crate::model::callees::Callees;
use crate::model::finding::Finding;
use crate::model::{Completeness, CopyPenalty, Ending, FunctionResult, Lost, Measured, Overhead, Trace};
use crate::text::{nanoseconds, percent};

/// How many functions have a section of their own. If more were called than the summary's limit,
/// the summary has only the table of functions.
const SECTIONS: Limit = Limit { summary: 4, full: 12 };
const OVERVIEW_ROWS: Limit = Limit { summary: 40, full: 300 };

fn total_wall_ns(function: &FunctionResult) -> Option<u64> {
    function.metrics.wall_ns.value().map(|wall| wall.total)
}

/// The functions other than entry points that get a section, as indices into the trace's functions.
struct Selection {
    indices: Vec<usize>,
    /// The function whose section is not folded. Its headline opens the report of a result with no `findings`.
    main: Option<usize>,
    /// The summary has these sections too.
    is_in_summary: bool,
}

impl Selection {
    fn of(functions: &[FunctionResult]) -> Self {
        let all = (0..functions.len()).filter(|&index| !functions[index].is_entry_point());
        let called: Vec<usize> = all.clone().filter(|&index| functions[index].was_called()).collect();
        let mut ranked = called.clone();
        // Open calls count towards a function's time here, since a hung call is a finding too.
        ranked.sort_by_key(|&index| {
            let ages = functions[index].open_calls.iter().map(|call| call.age_ns);
            Reverse(ages.fold(total_wall_ns(&functions[index]).unwrap_or(0), u64::saturating_add))
        });
        let main = ranked.first().copied().or(all.clone().next());

        if all.clone().count() <= SECTIONS.summary {
            Self { indices: all.collect(), main, is_in_summary: true }
        } else if called.is_empty() {
            Self { indices: main.into_iter().collect(), main, is_in_summary: false }
        } else if called.len() <= SECTIONS.summary {
            Self { indices: called, main, is_in_summary: true }
        } else {
            ranked.truncate(SECTIONS.full);
            Self { indices: ranked, main, is_in_summary: false }
        }
    }
}

fn anchor(function_index: usize) -> String {
    format!("function-{function_index}")
}

fn name_cell(function: &FunctionResult, link: Option<String>) -> Cell {
    let mut notes = Vec::new();
    if function.open_call_count > 0 {
        notes.push(Text::number(function.open_call_count).map(|open| format!("{open} open")));
    }
    if function.completeness() != Completeness::Whole {
        notes.push(traced_function::coverage(function).into());
    }
    Cell { link, ..Cell::code(&function.name).notes(notes) }
}

fn class_cell(function: &FunctionResult) -> Cell {
    let class = bottleneck::class(&function.bottleneck);
    let bracketed = if class == "unknown" { String::new() } else { format!("[{class}]") };
    Cell::from(Text::abridged(bracketed, &class)).hue(&class)
}

/// Gives a table with a row for each function that was called, other than an entry point.
fn overview(functions: &[FunctionResult], selection: &Selection) -> Section {
    let named = functions.iter().enumerate().filter(|(_, function)| !function.is_entry_point());
    let total = named.clone().count();
    let mut called: Vec<(usize, &FunctionResult)> =
        named.filter(|(_, function)| function.was_called()).collect();
    // A function with no total comes first, since all its calls are still open.
    called.sort_by_key(|(_, function)| Reverse(total_wall_ns(function).unwrap_or(u64::MAX)));
    let longest_ns = functions.iter().filter_map(total_wall_ns).fold(1, u64::max) as f64;

    let mut introduction = Text::with_numbers(|format| {
        format!("{} of {} functions were called", format(called.len() as u64), format(total as u64))
    });
    if functions.iter().any(|function| function.completeness() != Completeness::Whole) {
        introduction = introduction.map(|text| format!("At least {text}; ≥ marks a lower bound"));
    }
    let mut card = Card::untitled(Fact::unlabelled(introduction).one_line());
    if called.len() > SECTIONS.full {
        card = card.note(format!("the {} with the most wall time have a section", SECTIONS.full));
    }

    let link = |index| selection.indices.contains(&index).then(|| anchor(index));
    let table = Table::of(called, OVERVIEW_ROWS)
        .column(Column::name("function"), |&(index, function)| name_cell(function, link(index)))
        .map_items(|(_, function)| (function, function.completeness()))
        .column(Column::name(Text::detail("bottleneck")).after(" "), |(function, _)| class_cell(function))
        .column(Column::figure("calls"), |&(function, seen)| count_cell(function.calls, seen))
        .column(Column::figure("errors"), |&(function, seen)| count_cell(function.errors, seen))
        .column(Column::figure("median"), |&(function, seen)| {
            percentile_cell(&function.metrics.wall_ns, |wall| wall.median, seen)
        })
        .column(Column::figure("p99"), |&(function, seen)| {
            percentile_cell(&function.metrics.wall_ns, |wall| wall.p99, seen)
        })
        .column(Column::figure("total"), |&(function, seen)| {
            let share = total_wall_ns(function).unwrap_or(0) as f64 / longest_ns;
            total_cell(&function.metrics.wall_ns, seen).bar(share, "main")
        })
        .column(Column::figure("self"), |&(function, seen)| total_cell(&function.metrics.self_ns, seen));

    let mut cards = vec![card.with(table)];
    if !selection.is_in_summary {
        cards.extend(processes::calls_of_all(functions));
    }
    let visibility = Visibility { in_summary: total > SECTIONS.summary, in_full: total > 1 };
    Section::new(Text::detail("Functions"), cards).shown(visibility)
}

fn describe_overhead(overhead: &Overhead) -> String {
    let budget = match overhead.budget_percent {
        Some(budget) => format!("budget {budget} %"),
        None => "no budget".to_owned(),
    };
    let copies = match &overhead.copy_penalty {
        Some(CopyPenalty { factor, exposure: Measured::Value(exposure), .. }) => format!(
            " Bulk copies ran {factor:.0} times slower, and took {} of the target's CPU time.",
            percent(*exposure)
        ),
        _ => String::new(),
    };
    format!(
        "{} a call, about half of it inside each duration and not subtracted; {} of one CPU in all ({budget}).{copies}",
        nanoseconds(overhead.cost_per_call_ns),
        percent(overhead.percent / 100.0)
    )
}

fn describe_callees(callees: &Callees) -> Text {
    match callees.switched_off {
        0 => "none was switched off".into(),
        number => Text::number(number)
            .map(|number| format!("{number} switched off; their time counts as their callers' self time")),
    }
}

/// Says what was traced, how the trace ended, what it cost and what it lost.
fn trace_card(trace: &Trace) -> Card {
    let ending = match trace.ended_by {
        Ending::Duration => "--duration",
        Ending::Count => "--count",
        Ending::Signal => "a signal",
        Ending::TargetExit => "the target's exit",
        Ending::Program => "the program",
    };
    let target = &trace.target;
    let facts = vec![
        Fact::new("Process", Text::detail(target.pid.to_string())),
        optional_fact("Executable", target.executable.as_ref()),
        optional_fact("Command", target.command.as_ref().map(|words| words.join(" "))),
        optional_fact("Exit status", target.exit_status),
        Fact::new("Length", Text::detail(format!("{}, ended by {ending}", nanoseconds(trace.duration_ns)))),
        Fact::new("Probes", describe_overhead(&trace.overhead)),
        Fact::new("Callees", trace.callees.as_ref().map(describe_callees).unwrap_or_default()),
        Fact::new("Lost", environment::losses(trace.lost.by_cause()).unwrap_or_else(|| "nothing".into())),
        Fact::new("Run", Text::detail(&trace.run_id)),
    ];
    Card::new(Text::detail("Trace")).narrow().attached().with(facts)
}

fn warnings(trace: &Trace) -> Vec<Text> {
    let mut warnings = Vec::new();
    // It is normal for a call to be under way when perfx attaches, so `start_not_seen` earns no warning.
    let faults = Lost { start_not_seen: 0, other: BTreeMap::new(), ..trace.lost };
    warnings.extend(environment::loss_warning(faults.by_cause()));
    if let (Some(_), Some(status)) = (&trace.target.command, trace.target.exit_status)
        && status != 0
    {
        warnings.push(Text::detail(format!("the command ended with exit status {status}")));
    }
    warnings.extend(trace.warnings.iter().map(Text::from));
    warnings
}

fn subject(trace: &Trace) -> String {
    let duration = nanoseconds(trace.duration_ns);
    match trace.merged_from.len() {
        0 => format!("Process {} for {duration}", trace.target.pid),
        runs => format!("Merged from {runs} traces of up to {duration}"),
    }
}

/// Gives the entry points that a report shows: those that were called, or else all.
fn entry_points(trace: &Trace) -> Vec<(usize, &FunctionResult)> {
    let mut all: Vec<_> =
        trace.functions.iter().enumerate().filter(|(_, function)| function.is_entry_point()).collect();
    if all.iter().any(|(_, function)| function.was_called()) {
        all.retain(|(_, function)| function.was_called());
    }
    all.truncate(SECTIONS.full);
    all
}

fn function_sections(trace: &Trace, selection: &Selection, unavailable: &mut Unavailable) -> Vec<Section> {
    let mut section = |index: usize, is_in_summary: bool| Section {
        anchor: Some(anchor(index)),
        is_main: selection.main == Some(index),
        visibility: Visibility::detail_unless(is_in_summary),
        ..traced_function::section(&trace.functions[index], trace.duration_ns, unavailable)
    };
    let mut sections: Vec<Section> =
        selection.indices.iter().map(|&index| section(index, selection.is_in_summary)).collect();
    sections.extend(entry_points(trace).into_iter().map(|(index, _)| section(index, false)));
    for idle in trace.functions.iter().filter(|function| !function.was_called()) {
        unavailable.check("every metric", &idle.name, &idle.metrics.wall_ns);
    }
    sections
}

/// Gives the anchor of the section that has a finding's evidence, if the report has such a section.
fn anchor_of(trace: &Trace, finding: &Finding, sections: &[Section]) -> Option<String> {
    let of_code = match finding.code.as_str() {
        "loop_stall" => Some(loop_stalls::ANCHOR.to_owned()),
        "hung_call" => Some(calls::OPEN_CALLS_ANCHOR.to_owned()),
        _ => None,
    };
    let of_group = LocatedGroup::of_finding(trace, finding).map(|group| group.anchor());
    let function = trace.functions.iter().position(|one| Some(&one.name) == finding.function.as_ref());
    let choices = [of_code, of_group, function.map(anchor), Some(call_tree::ANCHOR.to_owned())];
    choices
        .into_iter()
        .flatten()
        .find(|choice| sections.iter().any(|one| one.anchor.as_ref() == Some(choice)))
}

pub fn view(trace: &Trace) -> View {
    let mut unavailable = Unavailable::default();
    let findings = findings::shown(trace);
    let groups = LocatedGroup::with_sections(trace, findings);
    let main_group = findings.iter().find_map(|finding| LocatedGroup::of_finding(trace, finding));
    let selection = Selection::of(&trace.functions);

    let mut sections: Vec<Section> =
        entry_points(trace).into_iter().map(|(_, function)| groups::overview(function, &groups)).collect();
    let by_value =
        trace.functions.iter().filter(|function| !function.is_entry_point() && !function.groups.is_empty());
    sections.extend(by_value.take(SECTIONS.full).map(|function| groups::overview(function, &groups)));
    sections
        .extend(entry_points(trace).into_iter().filter_map(|(_, function)| values::growth_summary(function)));
    sections.extend(loop_stalls::section(&trace.loop_stalls));
    sections.extend(calls::open_at_entry_points(&trace.functions));
    sections.extend(main_group.and_then(|group| group.slowest_call()));
    sections.push(overview(&trace.functions, &selection));
    sections.push(flame_graph::section(trace, &mut unavailable));
    for (index, group) in groups.iter().enumerate() {
        sections.push(Section { is_main: index == 0 && main_group.is_some(), ..group.section() });
    }
    sections.extend(function_sections(trace, &selection, &mut unavailable));
    sections.extend(call_tree::section(trace));
    let of_processes = Visibility::detail_unless(!trace.has_only_entry_points());
    sections.push(processes::section(trace, &mut unavailable).shown(of_processes));

    let devices = devices::section(&trace.devices, &mut unavailable);
    let has_devices = devices.is_some();
    sections.extend(devices.map(Section::attached));

    if let Some(penalty) = &trace.overhead.copy_penalty {
        unavailable.check("the exposure to the copy penalty", "", &penalty.exposure);
    }
    sections.push(unavailable.into_section());

    let cards = [trace_card(trace), environment::machine_card(&trace.environment, Vec::new())];
    sections.push(Section {
        is_attached: !has_devices && of_processes.in_summary,
        ..Section::new(Text::detail("Environment"), cards)
    });
    View {
        kind: "trace".to_owned(),
        subject: Some(subject(trace)),
        setting: environment::setting(&trace.started_at, &trace.environment, Visibility::DETAIL),
        findings: findings::list(trace, |finding| anchor_of(trace, finding, &sections)),
        sections,
        warnings: warnings(trace),
        are_warnings_attached: true,
    }
}
