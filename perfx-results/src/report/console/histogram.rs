//! Draws a latency histogram in text.

use crate::model::Distribution;
use crate::text;

const MOST_ROWS: usize = 12;
const BAR_WIDTH: u128 = 44;
/// Narrower rows would have labels that look the same.
const LEAST_ROW_RATIO: f64 = 1.02;

/// Rows are evenly spaced on a logarithmic scale, so that a far tail leaves the bulk visible.
pub fn rows(wall: &Distribution) -> Vec<String> {
    let low = wall.min.max(1) as f64;
    let span = (wall.max.max(1) as f64 / low).ln();
    let rows = ((span / LEAST_ROW_RATIO.ln()) as usize).clamp(1, MOST_ROWS);
    let edge = |row: usize| text::duration(low * (span * row as f64 / rows as f64).exp());

    let mut counts = vec![0_u64; rows];
    for (&value, &count) in wall.histogram.values.iter().zip(&wall.histogram.counts) {
        let row = (((value as f64 / low).ln() / span * rows as f64) as usize).min(rows - 1);
        counts[row] = counts[row].saturating_add(count);
    }
    let tallest = counts.iter().copied().max().unwrap_or(0).max(1);
    let draw = |(row, count): (usize, u64)| {
        let bar = "#".repeat((u128::from(count) * BAR_WIDTH).div_ceil(tallest.into()) as usize);
        format!("{:>9} - {:>7} {count:>9}  {bar}", edge(row), edge(row + 1))
    };
    counts.into_iter().enumerate().map(draw).collect()
}
