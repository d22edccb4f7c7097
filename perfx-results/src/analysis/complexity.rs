//! Fits the models of growth to measurements at several sizes.
//!
//! Each model is a constant plus a multiple of its shape, both positive. The fit is by least squares
//! of the relative errors, so that the small sizes count as much as the large ones.
//!
//! Each operation gets dearer once the data outgrows a cache, or the integers their small form. So a
//! model may step up once, at a price; and of two that fit about as well, the slower-growing wins.

use crate::model::complexity::{Estimate, Fit, FitStep};
use crate::text::percent;

const CONSTANT: &str = "O(1)";
const EXPONENTIAL: &str = "O(2^n)";
type Shape = fn(f64) -> f64;
const SHAPES: [(&str, Shape); 6] = [
    ("O(log n)", f64::ln),
    ("O(sqrt n)", f64::sqrt),
    ("O(n)", |n| n),
    ("O(n log n)", |n| n * n.ln()),
    ("O(n^2)", |n| n * n),
    ("O(n^3)", |n| n * n * n),
];
const STEPS: [f64; 6] = [1.25, 1.5, 1.75, 2.0, 2.5, 3.0];
/// A step counts as an error of this many times its logarithm.
const STEP_PRICE: f64 = 0.06;
/// Several caches in a row make a linear cost creep up as a logarithm does, by up to this error.
const LIKE_A_LOGARITHM: f64 = 0.25;
/// A model that grows by less than this over all the sizes is the constant one in disguise.
const LEAST_GROWTH: f64 = 1.3;

/// In the units of [`Fit::error`].
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// An error that is this near the least is as good. At twice that, a model is ruled out.
    tie: f64,
    no_fit: f64,
}

pub const TIME: Tolerance = Tolerance { tie: 0.03, no_fit: 0.35 };
/// A dict or a set grows in leaps.
pub const MEMORY: Tolerance = Tolerance { tie: 0.06, no_fit: 0.6 };

/// A peak of a few small objects comes and goes with Python's free lists.
pub const MEMORY_FLOOR_BYTES: f64 = 512.0;

/// What a fit gives at `n`. `None` for a model that this perfx does not know.
pub fn fitted(fit: &Fit, n: f64, largest: f64) -> Option<f64> {
    let shape = match &*fit.model {
        CONSTANT => 0.0,
        EXPONENTIAL => fit.base?.powf(n - largest),
        model => {
            SHAPES.iter().find(|(known, _)| *known == model).map(|(_, shape)| shape(n) / shape(largest))?
        }
    };
    let step = fit.step.filter(|step| n >= step.from_n).map_or(1.0, |step| step.factor);
    Some((fit.constant + fit.at_largest * shape) * step)
}

/// The fit, and how many times it grows from the smallest size to the largest.
fn fit(model: &str, points: &[(f64, f64)], shape: impl Fn(f64) -> f64) -> (Fit, f64) {
    let sum = |term: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|&(n, value)| term(1.0 / value, shape(n) / value)).sum::<f64>()
    };
    let (ones, shapes) = (sum(&|one, _| one), sum(&|_, shape| shape));
    let (ones_squared, products, shapes_squared) =
        (sum(&|one, _| one * one), sum(&|one, shape| one * shape), sum(&|_, shape| shape * shape));
    let determinant = ones_squared * shapes_squared - products * products;
    let free = (
        (ones * shapes_squared - shapes * products) / determinant,
        (shapes * ones_squared - ones * products) / determinant,
    );
    let fitted = |(constant, scale): (f64, f64), n| constant + scale * shape(n);
    let error = |terms| {
        let squares = points.iter().map(|&(n, value)| (fitted(terms, n).max(1e-9) / value).ln().powi(2));
        (squares.sum::<f64>() / points.len() as f64).sqrt()
    };
    let level = (points.iter().map(|(_, value)| value.ln()).sum::<f64>() / points.len() as f64).exp();
    let choices = [(level, 0.0), (0.0, shapes / shapes_squared), free]
        .into_iter()
        .filter(|(constant, scale)| *constant >= 0.0 && *scale >= 0.0);
    let terms = choices.min_by(|&left, &right| error(left).total_cmp(&error(right))).unwrap_or((level, 0.0));
    let growth = fitted(terms, points[points.len() - 1].0) / fitted(terms, points[0].0).max(1e-9);
    (
        Fit {
            model: model.to_owned(),
            constant: terms.0,
            at_largest: terms.1,
            base: None,
            step: None,
            error: error(terms),
        },
        growth,
    )
}

/// The better of the plain fit and the best with a step, and whether it is more than a constant.
fn fit_with_step(model: &str, points: &[(f64, f64)], shape: impl Fn(f64) -> f64) -> (Fit, bool) {
    let steps =
        points[1..].iter().flat_map(|&(from_n, _)| STEPS.map(|factor| Some(FitStep { from_n, factor })));
    let fits = std::iter::once(None).chain(steps).map(|step| {
        let factor = |n| step.filter(|step| n >= step.from_n).map_or(1.0, |step| step.factor);
        let (fit, growth) =
            fit(model, &points.iter().map(|&(n, value)| (n, value / factor(n))).collect::<Vec<_>>(), &shape);
        (
            Fit { step, error: fit.error.hypot(STEP_PRICE * factor(f64::MAX).ln()), ..fit },
            model == CONSTANT || growth >= LEAST_GROWTH,
        )
    });
    let mut fits: Vec<_> = fits.collect();
    fits.sort_by(|left, right| left.0.error.total_cmp(&right.0.error));
    fits.swap_remove(0)
}

/// `points` are sizes from one up, in rising order, with positive values. There are four at least.
pub fn estimate(points: &[(f64, f64)], Tolerance { tie, no_fit }: Tolerance) -> Estimate {
    let largest = points[points.len() - 1].0;
    let mut fits = vec![fit_with_step(CONSTANT, points, |_| 0.0)];
    fits.extend(SHAPES.map(|(model, shape)| fit_with_step(model, points, |n| shape(n) / shape(largest))));
    // Any base will do: Fibonacci's recursion has 1.62. It is free enough without a step.
    let exponential = (120..=500).map(|hundredths| f64::from(hundredths) / 100.0).map(|base| {
        let (fit, growth) = fit(EXPONENTIAL, points, |n| base.powf(n - largest));
        (Fit { base: Some(base), ..fit }, growth >= LEAST_GROWTH)
    });
    fits.extend(exponential.min_by(|left, right| left.0.error.total_cmp(&right.0.error)));

    let mut distinct: Vec<&Fit> =
        fits.iter().filter(|(_, is_distinct)| *is_distinct).map(|(fit, _)| fit).collect();
    let least = distinct.iter().map(|fit| fit.error).fold(f64::MAX, f64::min);
    let best = distinct.remove(distinct.iter().position(|fit| fit.error <= least + tie).unwrap_or(0));
    distinct.sort_by(|left, right| left.error.total_cmp(&right.error));
    let may_be_caches =
        |fit: &Fit| (&*best.model, &*fit.model) == ("O(n log n)", "O(n)") && fit.error <= LIKE_A_LOGARITHM;
    let is_open = |fit: &&Fit| fit.error <= (least + 2.0 * tie).max(1.5 * least) || may_be_caches(fit);
    let open = std::iter::once(best).chain(distinct.iter().copied()).filter(is_open);
    let candidates: Vec<String> = open.filter(|_| least <= no_fit).map(|fit| fit.model.clone()).collect();
    let rivalry: f64 =
        distinct.iter().map(|fit| (-((fit.error - best.error).max(0.0) / (1.5 * tie)).powi(2)).exp()).sum();
    let confidence = (1.0 - (least / no_fit).powi(2)).max(0.0) / (1.0 + rivalry);
    let (range, error) = (format!("n = {} to {largest}", points[0].0), percent(best.error));
    let note = match &candidates[..] {
        [] => format!(
            "No model fits {range}: the nearest, {}, is off by {error}. The function may change its method with the size.",
            best.model
        ),
        [_] => format!("This is a fit to {range}, within {error}, and not a proof."),
        [_, others @ ..] => format!(
            "This is a fit to {range}, within {error}, and not a proof. A wider range of sizes may rule out {}.",
            others.join(" and ")
        ),
    };
    Estimate {
        best_model: candidates.first().cloned(),
        candidates,
        confidence,
        note,
        fits: fits.into_iter().map(|(fit, _)| fit).collect(),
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
