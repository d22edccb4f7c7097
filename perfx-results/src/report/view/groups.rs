//! A function's table of routes, tasks or values, and the section on each of them.

use super::calls;
use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, Visibility};
use super::{kept_call, peers, traced_function};
use crate::model::breakdown;
use crate::model::explanation::Part;
use crate::model::finding::Finding;
use crate::model::group::CallGroup;
use crate::model::{Completeness, Distribution, FunctionResult, Trace};
use crate::report::{clip, phrases};
use crate::text::{nanoseconds, percent};

const ROWS: Limit = Limit { summary: 8, full: 200 };
/// This many groups of a trace have a section. So has each group that a finding is about.
const SECTIONS: usize = 20;
const ESTIMATE_NOTE: &str = "~ marks an estimate from stacks. A short call often has none, and goes to (unknown), so the other counts are too low and their times too high.";

/// A group, with its place in the trace.
#[derive(Clone, Copy)]
pub struct LocatedGroup<'a> {
    function: &'a FunctionResult,
    calls: &'a CallGroup,
    /// The indices of the function in the trace, and of the group in the function.
    indices: (usize, usize),
}

impl<'a> LocatedGroup<'a> {
    fn all(trace: &'a Trace) -> impl Iterator<Item = Self> {
        trace.functions.iter().enumerate().flat_map(|(outer, function)| {
            let groups = function.groups.iter().enumerate();
            groups.map(move |(inner, group)| Self { function, calls: group, indices: (outer, inner) })
        })
    }

    /// Finds the group that a finding is about. The finding's function decides between two with one key.
    pub fn of_finding(trace: &'a Trace, finding: &Finding) -> Option<Self> {
        let key = finding.group.as_ref()?;
        let with_key = Self::all(trace).filter(|one| one.calls.key == *key);
        with_key.min_by_key(|one| finding.function.as_ref() != Some(&one.function.name))
    }

    /// Lists the groups that have a section, with those of the findings first.
    pub fn with_sections(trace: &'a Trace, findings: &[Finding]) -> Vec<Self> {
        let of_findings = findings.iter().filter_map(|finding| Self::of_finding(trace, finding));
        let mut groups: Vec<Self> = Vec::new();
        for group in of_findings.chain(Self::all(trace).take(SECTIONS)) {
            if groups.iter().all(|other| other.indices != group.indices) {
                groups.push(group);
            }
        }
        groups
    }

    pub fn anchor(&self) -> String {
        format!("group-{}-{}", self.indices.0, self.indices.1)
    }

    /// Makes the section with the group's lines and its kept calls, which only the full report has.
    pub fn section(&self) -> Section {
        let Self { function, calls: group, .. } = *self;
        let unit = unit_of_work(function);
        let row = Row::of_group(function, group, None);
        let mut figures = vec![Text::count(group.calls, &unit).map(|calls| row.total(calls)).full()];
        if let Some(wall) = row.wall {
            figures.push(format!("median {}", row.percentile(nanoseconds(wall.median))));
            figures.push(format!("max {}", row.total(nanoseconds(wall.max))));
        }
        if group.is_estimate {
            figures.push("estimated from stacks".to_owned());
        }
        let mut cards = kept_call::cards(&unit, &group.slowest_calls, group.typical_call.as_ref());
        if cards.iter().all(Card::is_empty) {
            cards = vec![calls::slowest(&group.slowest_calls)];
        }
        let lines = kept_call::lines_table(&group.lines);
        cards.push(Card::new(format!("Where the time of all its {unit}s went")).with(lines));
        cards.push(peers::card(&group.peers, group.explained_calls));
        Section {
            source: Some(figures.join(" · ").into()),
            anchor: Some(self.anchor()),
            ..Section::new(&group.key, cards).shown(Visibility::DETAIL)
        }
    }

    /// Makes the summary's section on the group's slowest call.
    pub fn slowest_call(&self) -> Option<Section> {
        let call = self.calls.slowest_calls.first()?;
        let name = match &self.function.grouped_by {
            Some(_) => format!("{} of {}", unit_of_work(self.function), self.calls.key),
            None if self.calls.is_named() => self.calls.key.clone(),
            None => unit_of_work(self.function),
        };
        let name = format!("Slowest {name}");
        let card = kept_call::card(&name, call, self.calls.typical_call.as_ref());
        Some(Section::new("", [card]).shown(Visibility::SUMMARY_ONLY))
    }
}

fn unit_of_work(function: &FunctionResult) -> String {
    clip::label(function.unit_of_work.as_deref().unwrap_or("call"))
}

/// A row of the table: one group, or all the entry point's calls.
struct Row<'a> {
    name: Cell,
    calls: u64,
    errors: Option<u64>,
    wall: Option<&'a Distribution>,
    largest_part: Option<&'a Part>,
    seen: Completeness,
    is_estimate: bool,
}

impl<'a> Row<'a> {
    fn of_group(function: &FunctionResult, group: &'a CallGroup, link: Option<String>) -> Self {
        Self {
            name: Cell { link, ..Cell::code(&group.key) },
            calls: group.calls,
            errors: group.errors,
            wall: group.wall_ns.value(),
            largest_part: group.parts.first(),
            seen: function.completeness(),
            is_estimate: group.is_estimate,
        }
    }

    fn of_all(function: &'a FunctionResult) -> Self {
        // A framework catches exceptions, so only the groups know how many calls failed.
        let of_groups = function.groups.iter().map(|group| group.errors);
        let errors = of_groups.reduce(|sum, errors| Some(sum?.saturating_add(errors?))).flatten();
        let is_exact = function.groups.iter().all(|group| !group.is_estimate);
        Self {
            name: Cell { is_strong: true, ..format!("all {}s", unit_of_work(function)).into() },
            calls: function.calls,
            errors: if is_exact { errors } else { None },
            wall: function.metrics.wall_ns.value(),
            largest_part: function.explanation.value().and_then(|explanation| explanation.parts.first()),
            seen: function.completeness(),
            is_estimate: false,
        }
    }

    fn total(&self, figure: String) -> String {
        if self.is_estimate { format!("~{figure}") } else { self.seen.total(figure) }
    }

    fn percentile(&self, figure: String) -> String {
        if self.is_estimate { format!("~{figure}") } else { self.seen.percentile(figure) }
    }

    fn count_text(&self, number: u64) -> Text {
        Text::number(number).map(|number| self.total(number))
    }

    fn percentile_cell(&self, pick: fn(&Distribution) -> u64) -> Cell {
        Cell::or_dash(self.wall.map(|wall| self.percentile(nanoseconds(pick(wall)))))
    }

    fn total_cell(&self, pick: fn(&Distribution) -> u64) -> Cell {
        Cell::or_dash(self.wall.map(|wall| self.total(nanoseconds(pick(wall)))))
    }

    fn cause_cell(&self) -> Cell {
        Cell::or_dash(self.largest_part.map(|part| {
            let share = percent(part.share);
            let key = breakdown::key(part.cause);
            let full = format!("{share} {}", breakdown::words(part.cause));
            Cell::from(Text::abridged(format!("{share:>5} {key}"), full)).hue(key)
        }))
    }
}

fn table_card(function: &FunctionResult, noun: &str, links: &[LocatedGroup]) -> Card {
    let mut rows = Vec::new();
    let whole = function.groups.first().filter(|group| function.groups.len() == 1 && !group.is_estimate);
    if whole.is_none() {
        rows.push(Row::of_all(function));
    }
    for group in &function.groups {
        let link = links.iter().find(|linked| std::ptr::eq(linked.calls, group)).map(LocatedGroup::anchor);
        let mut row = Row::of_group(function, group, link.clone());
        if whole.is_some() && !group.is_named() && function.grouped_by.is_none() {
            row.name = Cell { link, ..Row::of_all(function).name };
        }
        rows.push(row);
    }
    let has_estimates = function.groups.iter().any(|group| group.is_estimate);
    let mark_width = usize::from(has_estimates || function.completeness() != Completeness::Whole);
    let time = |title: &str| Column::figure(title).width(7 + mark_width);
    let calls_width = (function.calls.to_string().len() + mark_width).max(6);
    let cause_width = rows.iter().map(|row| row.cause_cell().text.summary().len()).fold(7, usize::max);
    let longest_ns = rows.iter().filter_map(|row| row.wall).map(|wall| wall.total).fold(1, u64::max) as f64;

    let table = Table::of(rows, ROWS)
        .column(Column::name(noun), |row| row.name.clone())
        .column(Column::figure("calls").width(calls_width), |row| row.count_text(row.calls))
        .column(Column::figure("errors").width(6), |row| {
            Cell::or_dash(row.errors.map(|errors| row.count_text(errors)))
        })
        .column(time("median"), |row| row.percentile_cell(|wall| wall.median))
        .column(time("p99"), |row| row.percentile_cell(|wall| wall.p99))
        .column(time("max"), |row| row.total_cell(|wall| wall.max))
        .column(time("total"), |row| {
            let share = row.wall.map_or(0.0, |wall| wall.total as f64 / longest_ns);
            row.total_cell(|wall| wall.total).bar(share, "main")
        })
        .column(Column::words(Text::abridged(" mostly", "mostly")).width(cause_width), Row::cause_cell);
    let card = Card::untitled(table).attached();
    if has_estimates { card.with(Fact::unlabelled(ESTIMATE_NOTE)) } else { card }
}

/// Makes the section with a function's table. The rows of the groups in `links` lead to their sections.
pub fn overview(function: &FunctionResult, links: &[LocatedGroup]) -> Section {
    let expression = function.grouped_by.as_deref().map(clip::label);
    let (title, noun) = match function.unit_of_work.as_deref() {
        _ if let Some(expression) = &expression => ("Groups", &**expression),
        Some("request") => ("Routes", "route"),
        Some("task") => ("Tasks", "task"),
        _ => ("Groups", "group"),
    };
    let source = format!("{}; {}", function.name, traced_function::engine_and_coverage(function));
    let mut facts: Vec<Fact> = function.notes.iter().map(|note| Fact::new("Note", note)).collect();
    facts.extend(phrases::lower_bounds(function).map(|bounds| Fact::unlabelled(format!("{bounds}."))));
    let mut card = table_card(function, noun, links).note(format!("from {source}"));
    card = card.with(facts);
    Section::new(Text::abridged(source, title), [card])
}
