//! The eBPF backend: the kernel programs, their maps and what they are attached to.

pub mod adapter;
pub mod btf;
pub mod embedded_object;
pub mod gates;
pub mod loader;
pub mod maps;
pub mod probe_table;
pub mod record_ring;
pub mod tables;
pub mod telemetry;
pub mod uprobe_calibration;
pub mod uprobe_links;
pub mod uprobes;
pub mod watchdog;
pub mod watchpoints;
