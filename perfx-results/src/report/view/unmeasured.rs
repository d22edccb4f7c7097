//! The rows of the benchmarks that have no figures or no verdict.
