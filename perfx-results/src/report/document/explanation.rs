//! The verdict, the split of the time, and the lines behind both.

use super::chart::Bar;
use super::table::{self, Cell, Table, numbers, words};
use super::{Block, Card, Finding, axis, sentences, units};
use crate::model::breakdown::{self, Place, key};
use crate::model::explanation::{BlockingSteps, Bottleneck, Contrast, Explanation, Line, Part};
use crate::report::phrases::mostly;
use crate::text::{count, duration, nanoseconds, percent};

const MOST_PARTS: usize = 24;
const MOST_LINES: usize = 10;
/// A smaller share of the wall time gets no row.
const NOTABLE: f64 = 0.002;

pub fn finding(bottleneck: &Bottleneck, explanation: Option<&Explanation>) -> Finding {
    let largest = explanation.and_then(|explanation| {
        let part = explanation.parts.first()?;
        let lines = [&explanation.hot_lines, &explanation.waiting_lines, &explanation.await_lines];
        let mut lines = lines.into_iter().flatten().map(|line| &line.part);
        let main = lines.find(|line| line.cause == part.cause && line.time_ns > part.time_ns / 2);
        let place = main.and_then(|line| line.place.as_ref()).map(|place| format!(", most of it at {place}"));
        Some(format!(
            "{} of the time is {}{}",
            percent(part.share),
            breakdown::words(part.cause),
            place.unwrap_or_default()
        ))
    });
    let contrast = explanation.and_then(|explanation| explanation.slow_vs_typical.value());
    let missing =
        bottleneck.missing.iter().map(|missing| format!("For a verdict, this is missing: {missing}"));
    let evidence =
        bottleneck.evidence.iter().cloned().chain(contrast.map(|contrast| contrast.summary.clone()));
    Finding {
        label: "Bottleneck",
        verdict: units::label(if bottleneck.class.is_empty() { "unknown" } else { &bottleneck.class }),
        headline: units::name(&largest.unwrap_or_default()),
        evidence: sentences(evidence.chain(missing)),
        advice: sentences(&bottleneck.recommendations),
        ..Finding::default()
    }
}

fn cause(part: &Part) -> Cell {
    let samples = part
        .samples
        .filter(|&samples| samples > 0)
        .map(|samples| format!("estimated from {}", count(samples, "sample")));
    Cell::from(breakdown::words(part.cause)).note(samples.unwrap_or_default())
}

fn share(part: &Part) -> Cell {
    Cell::from(percent(part.share)).bar(part.share, key(part.cause))
}

fn a_call(part: &Part, calls: u64) -> Cell {
    duration(part.time_ns as f64 / calls.max(1) as f64).into()
}

fn split(explanation: &Explanation) -> Card {
    let mut reached = 0.0;
    let band = explanation.parts.iter().take(MOST_PARTS).map(|part| {
        reached += part.share;
        Bar {
            x: axis::percent(reached - part.share),
            width: axis::percent(part.share),
            y: 0.0,
            height: 100.0,
            hue: key(part.cause),
            tip: format!("{}: {}", breakdown::words(part.cause), percent(part.share)),
        }
    });
    let band: Vec<Bar> = band.collect();
    let columns = [words("cause"), numbers("share"), numbers("a call")];
    let notable = explanation.parts.iter().filter(|part| part.share >= NOTABLE);
    let parts = table::of(&columns, notable, MOST_PARTS, |part| {
        vec![cause(part), share(part), a_call(part, explanation.calls)]
    });
    let unexplained = match explanation.unexplained_calls {
        0 => String::new(),
        calls => format!("; the details of {} more were lost", units::whole(calls)),
    };
    let note = format!("the mean of {}{unexplained}", units::count(explanation.calls, "outermost call"));
    Card::new("Where the time went")
        .narrow()
        .note(note)
        .with(parts.is_some().then_some(Block::Band(band)))
        .with(parts)
}

fn contrast(Contrast { summary, slow, typical, differences, lines, .. }: &Contrast) -> Card {
    let longest = slow.mean_ns.max(typical.mean_ns).max(1) as f64;
    let groups = [("typical", typical, "quiet"), ("slow", slow, "second")];
    let groups =
        table::of(&[words("calls"), numbers("count"), numbers("mean")], groups, 2, |(label, group, hue)| {
            let mean = Cell::from(nanoseconds(group.mean_ns)).bar(group.mean_ns as f64 / longest, hue);
            vec![label.into(), units::whole(group.calls).into(), mean]
        });
    let columns = [words("the extra time"), numbers("a call"), numbers("share")];
    let causes = table::of(&columns, differences, MOST_PARTS, |part| {
        let its_lines = lines.iter().take(MOST_PARTS).filter(|line| line.cause == part.cause).take(2);
        let places = its_lines
            .filter_map(|line| Some(format!("{} at {}", nanoseconds(line.time_ns), line.place.as_ref()?)));
        let cause = cause(part);
        let notes: Vec<String> =
            places.chain(Some(cause.note.clone()).filter(|note| !note.is_empty())).collect();
        vec![cause.note(notes.join("; ")), a_call(part, 1), share(part)]
    });
    Card::new("Slow against typical").narrow().note(summary).with(groups).with(causes)
}

/// The line's row, and one for the library line under it that took most, with that line's own time.
fn line_rows(Line { part, waits, inside }: &Line, place: &Place, calls: u64) -> Vec<Vec<Cell>> {
    let times =
        waits.map(|waits| count(waits, "time")).or(part.samples.map(|samples| count(samples, "sample")));
    let mut rows = vec![vec![
        Cell::code(place.to_string()).note(&place.function),
        Cell::from(breakdown::words(part.cause)).note(times.unwrap_or_default()),
        share(part),
        a_call(part, calls),
    ]];
    if let Some(inside) = inside.first().filter(|inside| inside.time_ns >= part.time_ns / 4) {
        let own = Part {
            time_ns: inside.time_ns,
            share: part.share * inside.time_ns as f64 / part.time_ns.max(1) as f64,
            ..part.clone()
        };
        rows.push(vec![
            Cell { depth: 1, ..Cell::code(format!("in {}", inside.place)).note(&inside.place.function) },
            Cell::from("part of the line above"),
            share(&own),
            a_call(&own, calls),
        ]);
    }
    rows
}

fn lines(title: &str, lines: &[Line], calls: u64) -> Card {
    let columns = [words("line"), words("cause"), numbers("share"), numbers("a call")];
    let mut placed = lines
        .iter()
        .filter(|line| line.part.share >= NOTABLE)
        .filter_map(|line| Some((line, line.part.place.as_ref()?)));
    let shown = placed.by_ref().take(MOST_LINES);
    let rows: Vec<Vec<Cell>> = shown.flat_map(|(line, place)| line_rows(line, place, calls)).collect();
    let card = Card::new(title).narrow();
    if rows.is_empty() {
        return card;
    }
    card.with(Block::Table(Table { columns: columns.into(), rows, more: units::more(placed.count()) }))
}

/// Such as 12:00:01.250, from a date in UTC.
pub fn time_of_day(date: &str) -> Cell {
    Cell::code(date.get(11..23).unwrap_or(date))
}

fn blocking_steps(steps: &BlockingSteps) -> Card {
    let note = format!("{} ran for {} or more", count(steps.count, "step"), nanoseconds(steps.threshold_ns));
    let columns = [words("started (UTC)"), numbers("wall"), words("mostly")];
    Card::new("Steps that blocked the event loop").note(note).with(table::of(
        &columns,
        &steps.longest,
        MOST_LINES,
        |step| {
            vec![
                time_of_day(&step.started_at),
                nanoseconds(step.wall_ns).into(),
                step.mostly.as_ref().map(mostly).unwrap_or_default().into(),
            ]
        },
    ))
}

pub fn cards(explanation: &Explanation) -> Vec<Card> {
    let mut cards = vec![split(explanation)];
    cards.extend(explanation.slow_vs_typical.value().map(contrast));
    let listed = [
        ("Hot lines", &explanation.hot_lines),
        ("Waiting lines", &explanation.waiting_lines),
        ("Awaits", &explanation.await_lines),
    ];
    cards.extend(listed.map(|(title, listed)| lines(title, listed, explanation.calls)));
    cards.extend(explanation.blocking_steps.iter().map(blocking_steps));
    cards
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_library_function_under_a_line_shows_its_own_share() {
        let line = json!({"cause": "compute", "function": "render", "file": "/srv/app.py", "line": 7,
            "time_ns": 80_000_000, "share": 0.8, "samples": 40,
            "inside": [{"function": "dumps", "file": "/lib/json.py", "line": 3, "time_ns": 30_000_000}]});
        let card = super::lines("Hot lines", &[serde_json::from_value(line).unwrap()], 10);
        let [super::Block::Table(table)] = &card.blocks[..] else { panic!("there is no table") };
        let rows: Vec<[&str; 4]> =
            table.rows.iter().map(|row| [&*row[0].text, &row[0].note, &row[2].text, &row[3].text]).collect();
        assert_eq!(
            rows,
            [["app.py:7", "render", "80 %", "8.00 ms"], ["in json.py:3", "dumps", "30 %", "3.00 ms"]]
        );
    }
}
