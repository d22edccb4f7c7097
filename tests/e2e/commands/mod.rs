//! Each subcommand does what its help says.

mod benchmark;
mod compare;
mod compare_traces;
mod complexity;
mod doctor;
mod dump;
mod stored_results;
mod top;
mod top_targets;
mod trace;
