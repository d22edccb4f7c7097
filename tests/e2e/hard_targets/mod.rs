//! Profilers are known to fail on these targets. On each one, perfx either counts exactly or tells the user
//! what to do.

mod copied_code;
mod other_tools;
mod restricted_processes;
mod setup;
mod stuck_or_killed;
mod unusual_builds;
