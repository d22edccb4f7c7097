//! Lays out the findings at the top of the view.

use perfx_results::text::count;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::tui::widgets::wrap_text;

/// The width of a finding's number, with its full stop and a space.
const INDENT: u16 = 3;

/// How much of the screen the findings may take.
#[derive(Clone, Copy)]
pub struct Room {
    pub width: u16,
    /// The rows for all findings together.
    pub rows: usize,
    /// The rows that the first finding may take if it needs more.
    pub rows_for_first: usize,
}

/// Returns the lines of as many whole findings as fit, and one that counts the rest.
pub fn finding_lines(findings: &[String], room: Room) -> Vec<Line<'static>> {
    let Some((first, others)) = findings.split_first() else {
        return vec!["No findings so far.".into()];
    };
    let mut lines = numbered(1, first, room.width, room.rows_for_first);
    for (index, finding) in others.iter().enumerate() {
        let more = numbered(index + 2, finding, room.width, usize::MAX);
        let unshown = others.len() - index;
        // Unless this is the last finding, a row must be left to count the rest.
        if lines.len() + more.len() + usize::from(unshown > 1) > room.rows {
            if lines.len() < room.rows_for_first {
                lines.push(
                    format!("   and {} in the report", count(unshown as u64, "more finding")).dim().into(),
                );
            }
            break;
        }
        lines.extend(more);
    }
    lines
}

/// Wraps one finding. If it needs more than `max_rows`, it loses its start, since the culprit is named at its end.
fn numbered(number: usize, finding: &str, width: u16, max_rows: usize) -> Vec<Line<'static>> {
    let wrapped = wrap_text(finding, width.saturating_sub(INDENT));
    let cut = wrapped.len().saturating_sub(max_rows);
    let mut margin = if cut == 0 { format!("{number}. ") } else { format!("{number}.…") };
    let mut lines = Vec::new();
    for text in wrapped.into_iter().skip(cut) {
        let text = if number == 1 { text.bold() } else { text.into() };
        lines.push(Line::from(vec![margin.yellow().bold(), text]));
        margin = " ".repeat(INDENT.into());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(findings: usize, rows: usize, rows_for_first: usize) -> Vec<String> {
        let findings = vec!["GET /a: slow, sleeping at my-shop.py:8.".to_owned(); findings];
        let lines = finding_lines(&findings, Room { width: 33, rows, rows_for_first });
        lines.iter().map(Line::to_string).collect()
    }

    #[test]
    fn a_finding_is_shown_with_its_culprit_or_not_at_all() {
        let first = ["1. GET /a: slow, sleeping at", "   my-shop.py:8."];
        assert_eq!(shown(0, 4, 9), ["No findings so far."]);
        assert_eq!(shown(1, 1, 9), first);
        assert_eq!(shown(2, 4, 9)[2..], ["2. GET /a: slow, sleeping at", first[1]]);
        assert_eq!(shown(3, 4, 9)[1..], [first[1], "   and 2 more findings in the report"]);
        assert_eq!(shown(3, 1, 1), ["1.…my-shop.py:8."]);
    }
}
