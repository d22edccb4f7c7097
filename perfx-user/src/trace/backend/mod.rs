//! What a trace needs of the kernel.

pub mod bpf;
