//! The view of a benchmark, a complexity estimate, a comparison or a measurement of overhead.

use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, View, Visibility};
use super::unavailable::Unavailable;
use super::{builds, devices, environment, overhead, reason, suite, timed_function, unmeasured, verdicts};
use crate::model::run::{Run, TimedFunction};
use crate::model::{Distribution, Report};
use crate::text::{bytes, count, duration};

/// How many functions have a section of their own.
const SECTIONS: Limit = Limit::in_full(12);
const OVERVIEW_ROWS: Limit = Limit { summary: 0, full: 300 };

fn wall(function: &TimedFunction) -> Option<&Distribution<f64>> {
    function.metrics.value("wall_ns")
}

/// Gives a table with a row for each function.
fn overview(functions: &[TimedFunction]) -> Section {
    let longest_ns = functions.iter().filter_map(wall).map(|wall| wall.median).fold(0.0, f64::max);
    let median =
        |wall: &Distribution<f64>| Cell::from(duration(wall.median)).bar(wall.median / longest_ns, "main");
    let table = Table::of(functions, OVERVIEW_ROWS)
        .column(Column::name("function"), |function| Cell::code(timed_function::title(function)))
        .column(Column::figure("calls"), |function| Text::number(function.calls))
        .column(Column::figure("median"), |function| Cell::or_dash(wall(function).map(median)))
        .column(Column::figure("mean"), |function| {
            Cell::or_dash(wall(function).map(|wall| duration(wall.mean)))
        })
        .column(Column::figure("p99"), |function| {
            Cell::or_dash(wall(function).map(|wall| duration(wall.p99)))
        })
        .column(Column::figure("peak memory"), |function| {
            Cell::or_dash(function.metrics.value("peak_memory_bytes").map(|peak| bytes(peak.median)))
        });
    Section::new("Functions", [Card::untitled(table)]).shown(Visibility::DETAIL)
}

fn function_sections(functions: &[TimedFunction], unavailable: &mut Unavailable) -> Vec<Section> {
    let mut sections = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        let visibility = SECTIONS.visibility_of(index);
        if visibility.in_full {
            sections.push(timed_function::section(function, unavailable));
        } else {
            // The full report omits this function, and there can be any number of such functions. The cards
            // and the unavailable figures that only the full report would show are therefore dropped.
            let mut section = timed_function::section(function, &mut Unavailable::default());
            section.cards.retain(|card| card.visibility.in_summary);
            sections.push(section.shown(visibility));
        }
    }
    sections
}

fn environment_section(run: &Run) -> Section {
    let mut facts = vec![Fact::new("Run", &run.run_id)];
    if !run.merged_from.is_empty() {
        facts.push(Fact::new("Merged from", count(run.merged_from.len() as u64, "run")));
    }
    let mut cards = vec![environment::machine_card(&run.environment, facts)];
    cards.extend(builds::cards(&run.builds));
    Section::new("Environment", cards).shown(Visibility::DETAIL)
}

/// Gives a section for each function, and those on the run as a whole.
fn detailed_sections(report: &Report, run: &Run, unavailable: &mut Unavailable) -> Vec<Section> {
    let mut sections = Vec::new();
    if run.functions.len() > 1 && run.functions.iter().all(|function| function.work.is_none()) {
        sections.push(overview(&run.functions));
    }
    sections.extend(function_sections(&run.functions, unavailable));
    sections.extend(devices::section(&run.devices, unavailable));

    let first_of_the_whole = sections.len();
    let first_function = run.functions.first().map(timed_function::title).unwrap_or_default();
    sections.extend(verdicts::section(report.comparisons()));
    sections.extend(unmeasured::section(&run.unmeasured));
    sections.extend(reason::sections(&run.reasons));
    sections.extend(overhead::section(report.engine_costs(), &first_function, unavailable));

    // The main section is the first with a headline on the whole run, such as a comparison's verdict. Without
    // one, it is the first function's.
    let (of_parts, of_the_whole) = sections.split_at_mut(first_of_the_whole);
    if let Some(main) = of_the_whole.iter_mut().chain(of_parts).find(|section| section.headline.is_some()) {
        main.is_main = true;
    }
    sections
}

/// Gives one table for all benchmarks. Only those that were explained under the tracer have a section.
fn suite_sections(report: &Report, run: &Run, unavailable: &mut Unavailable) -> Vec<Section> {
    let mut sections = vec![suite::section(run, report.comparisons())];
    sections.extend(unmeasured::section(&run.unmeasured));
    sections.extend(reason::sections(&run.reasons));
    let is_explained =
        |function: &&TimedFunction| function.explanation.as_ref().is_some_and(|one| one.value().is_some());
    for function in run.functions.iter().filter(is_explained).take(SECTIONS.full) {
        sections.push(timed_function::section(function, unavailable).shown(Visibility::DETAIL));
    }
    sections.extend(devices::section(&run.devices, unavailable));
    sections
}

/// Builds the view of any result but a trace. `run` is the part of `report` that all these kinds of result
/// have in common.
pub fn view(report: &Report, run: &Run) -> View {
    let mut unavailable = Unavailable::default();
    let is_suite = suite::is_suite(report, run);
    let mut sections = if is_suite {
        suite_sections(report, run, &mut unavailable)
    } else {
        detailed_sections(report, run, &mut unavailable)
    };
    sections.push(unavailable.into_section());
    sections.push(environment_section(run));

    let lost = run.lost.iter().map(|(cause, number)| (*number, cause.as_str()));
    let mut warnings = Vec::from_iter(environment::loss_warning(lost));
    if is_suite {
        warnings.extend(suite::warnings(run));
    } else {
        warnings.extend(run.warnings.iter().map(Text::from));
    }
    View {
        kind: report.kind().name().to_owned(),
        setting: environment::setting(&run.started_at, &run.environment, Visibility::ALWAYS),
        sections,
        warnings,
        ..View::default()
    }
}
