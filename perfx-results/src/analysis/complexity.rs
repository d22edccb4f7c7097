//! Estimates a function's complexity, by fitting models such as O(n) and O(n^2) to measurements at several
//! input sizes.
//!
//! Each model is `constant + scale * shape(n)`, where neither term is negative. The fit is by least squares
//! of the relative errors, so that the small sizes count as much as the large ones.
//!
//! Each operation gets more expensive once the data outgrows a cache, or integers outgrow their compact form.
//! A fit may therefore include one step: a size from which all its values are higher by some factor. A step
//! adds a penalty to the fit's error. Of two models that fit about equally well, the slower-growing one wins.

use crate::model::complexity::{Estimate, Fit, FitStep, NativePoint, Point};
use crate::text::percent;

const CONSTANT: &str = "O(1)";
const EXPONENTIAL: &str = "O(2^n)";
type Shape = fn(f64) -> f64;
/// The models between the constant and the exponential one, from the slowest growth to the fastest.
const SHAPES: [(&str, Shape); 6] = [
    ("O(log n)", f64::ln),
    ("O(sqrt n)", f64::sqrt),
    ("O(n)", |n| n),
    ("O(n log n)", |n| n * n.ln()),
    ("O(n^2)", |n| n * n),
    ("O(n^3)", |n| n * n * n),
];
/// The factors that are tried for a step.
const STEP_FACTORS: [f64; 6] = [1.25, 1.5, 1.75, 2.0, 2.5, 3.0];
/// A step counts as an error of this many times the logarithm of its factor.
const STEP_PENALTY: f64 = 0.06;
/// Outgrowing several caches in turn makes a linear cost look like `n log n`. When O(n log n) fits best, O(n)
/// therefore stays a candidate if its error is at most this.
const MAX_CACHE_ERROR: f64 = 0.25;
/// A fit that grows by less than this factor over all the sizes is no different from the constant model.
const MIN_GROWTH: f64 = 1.3;

/// How closely a model must fit, in the units of [`Fit::error`].
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// A model whose error exceeds the smallest error by at most this much ties with the closest fit. Ruling
    /// a model out takes an excess of over twice this much.
    tie: f64,
    /// No model fits if the smallest error is above this.
    no_fit: f64,
}

pub const TIME: Tolerance = Tolerance { tie: 0.03, no_fit: 0.35 };
/// Memory gets more tolerance, since a dict or a set grows in leaps.
const MEMORY: Tolerance = Tolerance { tie: 0.06, no_fit: 0.6 };

/// This is added to each peak of memory before the fit. Python's free lists move a peak by a few small
/// objects, which would be a large relative error in a tiny peak.
const MEMORY_FLOOR_BYTES: f64 = 512.0;
/// This is the same for resident memory, which allocators take in steps of up to 2 MB.
const RESIDENT_FLOOR_BYTES: f64 = 4e6;

/// The measurements that the estimate for the memory rests on.
pub struct MemoryPoints {
    /// Each n, with its bytes.
    pub points: Vec<(f64, f64)>,
    /// What is added to each value before the fit.
    pub floor: f64,
}

impl MemoryPoints {
    /// Takes the `native` points if there are any.
    pub fn new(timed: &[Point], native: &[NativePoint]) -> Self {
        if native.is_empty() {
            let points = timed.iter().filter_map(|point| Some((point.n as f64, point.peak_memory_bytes?)));
            return Self { points: points.collect(), floor: MEMORY_FLOOR_BYTES };
        }
        let points = native.iter().map(|point| (point.n as f64, point.peak_rss_growth_bytes));
        Self { points: points.collect(), floor: RESIDENT_FLOOR_BYTES }
    }

    /// Returns `None` if the memory was not measured.
    pub fn estimate(&self) -> Option<Estimate> {
        let raised: Vec<_> = self.points.iter().map(|&(n, bytes)| (n, bytes + self.floor)).collect();
        (!raised.is_empty()).then(|| estimate(&raised, MEMORY))
    }
}

/// Evaluates a fit at `n`, given the `largest` n that was measured. Returns `None` for a model that this
/// perfx does not know.
pub fn fitted(fit: &Fit, n: f64, largest: f64) -> Option<f64> {
    let shape = match &*fit.model {
        CONSTANT => 0.0,
        EXPONENTIAL => fit.base?.powf(n - largest),
        model => {
            SHAPES.iter().find(|(known, _)| *known == model).map(|(_, shape)| shape(n) / shape(largest))?
        }
    };
    Some((fit.constant + fit.at_largest * shape) * step_factor(fit.step, n))
}

fn step_factor(step: Option<FitStep>, n: f64) -> f64 {
    match step {
        Some(step) if n >= step.from_n => step.factor,
        _ => 1.0,
    }
}

/// A fit, and whether it takes part in the ranking. A fit that hardly grows is left out, since it only
/// repeats the constant model.
struct Attempt {
    fit: Fit,
    is_distinct: bool,
}

/// Returns the attempt with the smallest error, and the first of several that are equal.
fn closest(attempts: impl Iterator<Item = Attempt>) -> Option<Attempt> {
    attempts.min_by(|left, right| left.fit.error.total_cmp(&right.fit.error))
}

/// The two unknowns of `constant + scale * shape(n)`.
#[derive(Clone, Copy)]
struct Terms {
    constant: f64,
    scale: f64,
}

/// Fits one model to `points`, each of which is an n and its value.
fn fit(model: &str, points: &[(f64, f64)], shape: impl Fn(f64) -> f64) -> Attempt {
    // These are the sums of the normal equations. Each point is divided by its value, which makes the errors
    // relative.
    let sum = |term: fn(f64, f64) -> f64| {
        points.iter().map(|&(n, value)| term(1.0 / value, shape(n) / value)).sum::<f64>()
    };
    let ones = sum(|one, _| one);
    let shapes = sum(|_, shape| shape);
    let ones_squared = sum(|one, _| one * one);
    let products = sum(|one, shape| one * shape);
    let shapes_squared = sum(|_, shape| shape * shape);
    let determinant = ones_squared * shapes_squared - products * products;
    let both = Terms {
        constant: (ones * shapes_squared - shapes * products) / determinant,
        scale: (shapes * ones_squared - ones * products) / determinant,
    };
    // Neither term may be negative, so each is also tried alone.
    let geometric_mean =
        (points.iter().map(|(_, value)| value.ln()).sum::<f64>() / points.len() as f64).exp();
    let only_constant = Terms { constant: geometric_mean, scale: 0.0 };
    let only_shape = Terms { constant: 0.0, scale: shapes / shapes_squared };

    let at = |terms: Terms, n| terms.constant + terms.scale * shape(n);
    let error = |terms| {
        let squares = points.iter().map(|&(n, value)| (at(terms, n).max(1e-9) / value).ln().powi(2));
        (squares.sum::<f64>() / points.len() as f64).sqrt()
    };
    let allowed = [only_constant, only_shape, both]
        .into_iter()
        .filter(|terms| terms.constant >= 0.0 && terms.scale >= 0.0);
    let terms = allowed.min_by(|&left, &right| error(left).total_cmp(&error(right))).unwrap_or(only_constant);
    let growth = at(terms, points[points.len() - 1].0) / at(terms, points[0].0).max(1e-9);
    Attempt {
        fit: Fit {
            model: model.to_owned(),
            constant: terms.constant,
            at_largest: terms.scale,
            base: None,
            step: None,
            error: error(terms),
        },
        is_distinct: model == CONSTANT || growth >= MIN_GROWTH,
    }
}

/// Fits one model without a step and with each possible one, and returns the closest fit.
fn fit_with_step(model: &str, points: &[(f64, f64)], shape: impl Fn(f64) -> f64) -> Option<Attempt> {
    let mut steps = vec![None];
    for &(from_n, _) in &points[1..] {
        steps.extend(STEP_FACTORS.map(|factor| Some(FitStep { from_n, factor })));
    }
    closest(steps.into_iter().map(|step| {
        let without_step: Vec<_> =
            points.iter().map(|&(n, value)| (n, value / step_factor(step, n))).collect();
        let mut attempt = fit(model, &without_step, &shape);
        attempt.fit.step = step;
        attempt.fit.error = attempt.fit.error.hypot(STEP_PENALTY * step_factor(step, f64::MAX).ln());
        attempt
    }))
}

/// Fits every model, from the slowest growth to the fastest.
fn fit_all(points: &[(f64, f64)]) -> Vec<Attempt> {
    let largest = points[points.len() - 1].0;
    let mut attempts = Vec::new();
    attempts.extend(fit_with_step(CONSTANT, points, |_| 0.0));
    for (model, shape) in SHAPES {
        attempts.extend(fit_with_step(model, points, |n| shape(n) / shape(largest)));
    }
    // The exponential model may have any base from 1.2 to 5. For example, the naive Fibonacci recursion has
    // 1.62. A free base makes the model flexible enough, so it gets no step.
    attempts.extend(closest((120..=500).map(|hundredths| {
        let base = f64::from(hundredths) / 100.0;
        let mut attempt = fit(EXPONENTIAL, points, |n| base.powf(n - largest));
        attempt.fit.base = Some(base);
        attempt
    })));
    attempts
}

/// Finds the models that fit `points`. There must be at least two points, in rising order of n. Each is an n
/// of at least 1 and a positive value.
pub fn estimate(points: &[(f64, f64)], Tolerance { tie, no_fit }: Tolerance) -> Estimate {
    let attempts = fit_all(points);
    let mut rivals: Vec<&Fit> =
        attempts.iter().filter(|attempt| attempt.is_distinct).map(|attempt| &attempt.fit).collect();
    let least_error = rivals.iter().map(|fit| fit.error).fold(f64::MAX, f64::min);
    let best = rivals.remove(rivals.iter().position(|fit| fit.error <= least_error + tie).unwrap_or(0));
    rivals.sort_by(|left, right| left.error.total_cmp(&right.error));

    let mut candidates = Vec::new();
    if least_error <= no_fit {
        for fit in std::iter::once(best).chain(rivals.iter().copied()) {
            let is_close = fit.error <= (least_error + 2.0 * tie).max(1.5 * least_error);
            let may_be_caches =
                best.model == "O(n log n)" && fit.model == "O(n)" && fit.error <= MAX_CACHE_ERROR;
            if is_close || may_be_caches {
                candidates.push(fit.model.clone());
            }
        }
    }
    // Each rival lowers the confidence by its weight. The weight is 1 for a rival that fits as well as the
    // best model, and falls as the rival's error grows.
    let weight = |fit: &&Fit| (-((fit.error - best.error).max(0.0) / (1.5 * tie)).powi(2)).exp();
    let closeness = (1.0 - (least_error / no_fit).powi(2)).max(0.0);
    Estimate {
        best_model: candidates.first().cloned(),
        confidence: closeness / (1.0 + rivals.iter().map(weight).sum::<f64>()),
        note: note(points, best, &candidates),
        candidates,
        fits: attempts.into_iter().map(|attempt| attempt.fit).collect(),
    }
}

fn note(points: &[(f64, f64)], best: &Fit, candidates: &[String]) -> String {
    let range = format!("n = {} to {}", points[0].0, points[points.len() - 1].0);
    let error = percent(best.error);
    match candidates {
        [] => format!(
            "No model fits {range}: the nearest, {}, is off by {error}. The function may change its method with the size.",
            best.model
        ),
        [_] => format!("This is a fit to {range}, within {error}, and not a proof."),
        [_, others @ ..] => format!(
            "This is a fit to {range}, within {error}, and not a proof. A wider range of sizes may rule out {}.",
            others.join(" and ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_model_wins_on_its_own_noisy_curve_despite_an_overhead() {
        let mut random = fastrand::Rng::with_seed(5);
        let others: [(&str, Shape); 2] = [(CONSTANT, |_| 1.0), (EXPONENTIAL, |n| 1.62_f64.powf(n))];
        for (model, shape) in SHAPES.into_iter().chain(others).cycle().take(80) {
            let sizes = (0..11).map(|step| {
                if model == EXPONENTIAL { 6.0 + 2.0 * f64::from(step) } else { 8.0 * 2_f64.powi(step) }
            });
            let overhead = 2.0 * shape(8.0);
            let points: Vec<_> =
                sizes.map(|n| (n, (overhead + shape(n)) * (0.96 + 0.08 * random.f64()))).collect();
            let found = estimate(&points, TIME);
            assert_eq!(found.best_model.as_deref(), Some(model), "{found:?}");
            assert!(found.candidates.len() <= 3 && (0.0..=1.0).contains(&found.confidence));
        }
    }

    #[test]
    fn outgrowing_a_cache_is_no_logarithm() {
        let points: Vec<_> = (8..18)
            .map(|power| (2_f64.powi(power), 2_f64.powi(power) * if power < 13 { 1.0 } else { 1.6 }))
            .collect();
        assert_eq!(estimate(&points, TIME).best_model.as_deref(), Some("O(n)"));
    }

    #[test]
    fn a_narrow_range_leaves_more_open_and_a_zigzag_fits_nothing() {
        let narrow = estimate(&[1_000.0, 1_200.0, 1_400.0, 1_600.0].map(|n| (n, n)), TIME);
        assert!(narrow.candidates.len() >= 3 && narrow.confidence < 0.5, "{narrow:?}");
        let zigzag =
            estimate(&[(10.0, 1.0), (100.0, 50.0), (1_000.0, 1.0), (10_000.0, 50.0), (100_000.0, 1.0)], TIME);
        assert_eq!((zigzag.best_model, zigzag.candidates.len()), (None, 0));
    }
}
