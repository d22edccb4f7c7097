//! The entry points that user space attaches to uprobes, watchpoints, timers and tracepoints.

mod eval_frames;
mod exit_status;
mod gpu_driver;
mod hook;
mod lifecycle;
mod native;
mod page_faults;
mod pytest;
mod samples;
mod scheduler;
mod sockets;
mod watch;
