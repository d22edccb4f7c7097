//! The eBPF backend: the kernel programs, their maps and what they are attached to.

pub mod adapter;
pub mod btf;
pub mod bytecode;
pub mod gates;
pub mod links;
pub mod loader;
pub mod maps;
pub mod probe_table;
pub mod tables;
pub mod telemetry;
pub mod uprobe_calibration;
pub mod uprobes;
pub mod watchdog;
pub mod watchpoints;
