//! The view of what `perfx top` finds.

use std::cmp::Reverse;

use super::elements::{Card, Column, Fact, Limit, Section, Table, Text, View};
use crate::model::Target;
use crate::model::profile::{Profile, Ranked, Sampled};
use crate::text::{count, nanoseconds, percent, shell_words};

const MAX_FUNCTIONS: usize = 15;

struct RankingRow {
    name: String,
    own: Sampled,
    /// The time with that of the callees. The row for the time outside Python has none.
    total: Option<Sampled>,
}

/// Gives the functions with the most time of their own. `times` picks a function's own and total time.
fn ranking(profile: &Profile, times: fn(&Ranked) -> [Sampled; 2]) -> Vec<RankingRow> {
    let mut ranked: Vec<&Ranked> =
        profile.functions.iter().filter(|function| times(function)[1].samples > 0).collect();
    ranked.sort_by_key(|function| Reverse(times(function).map(|time| time.time_ns)));
    let row = |function: &Ranked| {
        let [own, total] = times(function);
        let name = function.selector.as_deref().unwrap_or(&function.place.function);
        RankingRow { name: format!("{name}  {}", function.place), own, total: Some(total) }
    };
    ranked.into_iter().take(MAX_FUNCTIONS).map(row).collect()
}

fn ranking_section(measure: &str, whole: Sampled, rows: Vec<RankingRow>) -> Section {
    let share = |time: Sampled| percent(time.time_ns as f64 / whole.time_ns.max(1) as f64);
    let table = Table::of(rows, Limit::NONE)
        .column(Column::name("function"), |row| row.name.clone())
        .column(Column::figure("self"), |row| share(row.own))
        .column(Column::figure("total"), |row| row.total.map(share).unwrap_or_default())
        .column(Column::figure("self"), |row| nanoseconds(row.own.time_ns))
        .column(Column::figure("samples"), |row| Text::number(row.own.samples));
    let title = format!("By {measure} (sampled: {})", count(whole.samples, "sample"));
    Section::new(title, [Card::untitled(table).attached()])
}

/// Suggests the command that traces the top function, if a shell would take its name unquoted.
fn next_command(profile: &Profile) -> Option<String> {
    let mut active = profile.functions.iter().filter(|function| function.self_wall.samples > 0);
    let selector = active.find_map(|function| function.selector.as_ref())?;
    let needs_no_quotes =
        selector.chars().all(|character| character.is_alphanumeric() || "._".contains(character));
    if !needs_no_quotes {
        return None;
    }
    let Target { pid, command, cgroup, container, .. } = &profile.target;
    let target = match (command, container, cgroup) {
        (Some(words), ..) => return Some(format!("perfx trace --func {selector} -- {}", shell_words(words))),
        (_, Some(id), _) => format!("--container {id}"),
        (.., Some(folder)) => format!("--cgroup {}", shell_words(std::slice::from_ref(folder))),
        _ => format!("--pid {pid}"),
    };
    Some(if profile.has_ebpf {
        format!("sudo perfx trace {target} --func {selector}")
    } else {
        format!("perfx trace {target} --engine hook --func {selector}")
    })
}

fn subject(target: &Target) -> String {
    match (&target.container, &target.cgroup) {
        (Some(id), _) => format!("Container {id:.12}"),
        (None, Some(folder)) => format!("Cgroup {folder}"),
        (None, None) => format!("Process {}", target.pid),
    }
}

pub fn view(profile: &Profile) -> View {
    let mut by_cpu = ranking(profile, |function| [function.self_cpu, function.total_cpu]);
    if profile.cpu_outside_python.time_ns > 0 {
        by_cpu.push(RankingRow {
            name: "(no Python frame)".to_owned(),
            own: profile.cpu_outside_python,
            total: None,
        });
    }
    let by_wall = ranking(profile, |function| [function.self_wall, function.total_wall]);

    let mut closing = vec![Fact::new(
        "Note",
        "self includes the standard library and the native code that a function calls.",
    )];
    if let Some(command) = next_command(profile) {
        closing.push(Fact::new("Next", command).one_line());
    }
    let cpu_share = profile.cpu.time_ns as f64 / profile.duration_ns.max(1) as f64;
    View {
        findings: None,
        kind: "top".to_owned(),
        subject: Some(format!("{} for {}", subject(&profile.target), nanoseconds(profile.duration_ns))),
        setting: vec![
            format!("Python {}", profile.environment.python).into(),
            format!("{} of one CPU", percent(cpu_share)).into(),
        ],
        sections: vec![
            ranking_section("CPU time", profile.cpu, by_cpu),
            ranking_section("wall time, of all threads", profile.wall, by_wall),
            Section::new("", [Card::untitled(closing)]),
        ],
        warnings: profile.warnings.iter().map(Text::from).collect(),
        are_warnings_attached: true,
    }
}
