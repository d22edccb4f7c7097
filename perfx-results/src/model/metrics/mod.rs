//! The metrics of a function, and the three containers that they are made of.

mod distribution;
mod keyed;
mod measured;
mod traced;

pub use distribution::{Distribution, Histogram};
pub use keyed::{Keyed, MetricMap};
pub use measured::Measured;
pub use traced::{Metrics, Usage};
