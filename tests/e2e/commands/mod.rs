//! Each subcommand does what its help says.

mod benchmark;
mod ci_recipes;
mod compare;
mod compare_traces;
mod complexity;
mod doctor;
mod dump;
mod real_work;
mod reasons;
mod revisions;
mod stored_results;
mod suites;
mod top;
mod top_targets;
mod trace;
mod work;
