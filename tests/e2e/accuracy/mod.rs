//! perfx's counts and durations equal those that the workload measures for itself.

mod call_tree;
mod coroutines;
mod function_calls;
mod random_programs;
mod real_programs;
mod time_split;
