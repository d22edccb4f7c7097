//! `perfx top` for a terminal.

use std::cmp::Reverse;

use super::tables::row;
use super::{Lines, warnings, wrap};
use crate::model::profile::{Profile, Ranked, Sampled};
use crate::text::{count, nanoseconds, percent};

const ROWS_SHOWN: usize = 15;

impl Lines for Profile {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "Process {} for {}: Python {}, {} of one CPU",
            self.target.pid,
            nanoseconds(self.duration_ns),
            self.environment.python,
            percent(self.cpu.time_ns as f64 / self.duration_ns.max(1) as f64)
        )];
        lines.extend(self.table("CPU time", self.cpu, |one| [one.self_cpu, one.total_cpu]));
        if self.cpu_outside_python.samples > 0 {
            let share = self.cpu_outside_python.time_ns as f64 / self.cpu.time_ns as f64;
            lines.push(row(
                [
                    &percent(share),
                    "",
                    &nanoseconds(self.cpu_outside_python.time_ns),
                    &self.cpu_outside_python.samples.to_string(),
                ],
                "(no Python frame)",
            ));
        }
        lines.extend(
            self.table("wall time, of all threads", self.wall, |one| [one.self_wall, one.total_wall]),
        );
        lines.push(String::new());
        lines.extend(wrap(
            "Note: ",
            "self includes the standard library and the native code that a function calls.",
        ));
        if let Some(selector) =
            self.functions.iter().find_map(|one| one.selector.as_ref().filter(|_| one.self_wall.samples > 0))
        {
            let is_plain =
                selector.chars().all(|character| character.is_alphanumeric() || "._".contains(character));
            lines.extend(
                is_plain
                    .then(|| format!("Next: sudo perfx trace --pid {} --func {selector}", self.target.pid)),
            );
        }
        lines.extend(warnings(&self.warnings));
        lines
    }
}

impl Profile {
    fn table(&self, title: &str, whole: Sampled, figures: fn(&Ranked) -> [Sampled; 2]) -> Vec<String> {
        let mut ranked: Vec<&Ranked> =
            self.functions.iter().filter(|one| figures(one)[1].samples > 0).collect();
        ranked.sort_by_key(|one| Reverse(figures(one).map(|figure| figure.time_ns)));
        let describe = |one: &&Ranked| {
            let [own, total] = figures(one);
            let [own_share, total_share] =
                [own, total].map(|figure| percent(figure.time_ns as f64 / whole.time_ns.max(1) as f64));
            let name = one.selector.as_deref().unwrap_or(&one.place.function);
            row(
                [&own_share, &total_share, &nanoseconds(own.time_ns), &own.samples.to_string()],
                &format!("{name}  {}", one.place),
            )
        };
        let mut lines =
            vec![String::new(), format!("By {title} (sampled: {})", count(whole.samples, "sample"))];
        lines.extend((whole.samples > 0).then(|| row(["self", "total", "self", "samples"], "function")));
        lines.extend(ranked.iter().take(ROWS_SHOWN).map(describe));
        lines
    }
}
