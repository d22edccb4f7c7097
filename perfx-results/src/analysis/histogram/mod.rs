//! Summarises any number of values in bounded memory, for traces and for the Python API.

mod accumulator;
mod bucket_counts;
pub mod buckets;
mod moments;

pub use self::accumulator::{Accumulator, BucketedValue};
pub use self::bucket_counts::BucketCounts;
