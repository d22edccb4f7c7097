//! Safe wrappers around what perfx needs from the operating system, one file for each subject.
//!
//! All of the crate's `unsafe` code is here, except for the assembly in [`crate::arch`], which is the
//! only other module that this one uses. Where `rustix` or `nix` has a safe call, perfx uses that.

#[cfg(test)]
pub mod allocator;
pub mod arena;
pub mod bpf;
pub mod clock;
pub mod descriptor_table;
pub mod fcntl;
pub mod fork;
pub mod lease_page;
pub mod libc_runtime;
pub mod locking;
pub mod perf_events;
pub mod pre_exec;
pub mod ptrace;
pub mod remote_memory;
pub mod scheduling;
pub mod seccomp;
pub mod signals;
pub mod users;
