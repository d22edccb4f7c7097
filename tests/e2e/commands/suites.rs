//! `perfx benchmark PATH` finds and runs the benchmarks that a project already has.
