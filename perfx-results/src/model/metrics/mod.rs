//! The metrics of a function, and the containers that hold them: [`Distribution`], [`Keyed`] and
//! [`Measured`].

mod distribution;
mod keyed;
mod measured;
mod traced;

pub use distribution::{Distribution, Histogram};
pub use keyed::{Keyed, MetricMap};
pub use measured::Measured;
pub use traced::{Metrics, Usage};
