//! perfx reaches each kind of target, and follows it until it ends.

mod attach;
mod cgroups;
mod changes_during_a_trace;
mod exit_status;
mod launch;
mod refused_requests;
mod worker_processes;
