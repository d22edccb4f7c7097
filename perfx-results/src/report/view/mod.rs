//! Decides what a report says: its sections, sentences, tables, caveats and charts.
//!
//! Each kind of result has a module with a `view` function, which gives a tree of [`elements`].
//! The console, Markdown and HTML formats only lay that tree out. To change a report's wording, a
//! figure or a limit, change it here, and all three follow.

pub mod elements;

// These modules each give the view of one kind of result.
pub mod doctor;
pub mod dump;
pub mod inventory;
pub mod list;
pub mod regions;
pub mod run;
pub mod top;
pub mod trace;

// These modules give the sections and cards that the views are made of.
mod benchmark;
mod bottleneck;
mod builds;
mod call_timeline;
mod call_tree;
pub mod calls;
mod cells;
mod code_path;
mod complexity;
mod devices;
mod environment;
mod explanation;
mod findings;
mod flame_graph;
mod folding;
mod gauges;
mod gpu;
mod groups;
mod kept_call;
mod latency;
mod loop_stalls;
mod metric_list;
mod overhead;
mod peers;
mod percentiles;
mod processes;
mod reason;
mod suite;
mod timed_function;
mod traced_function;
mod unavailable;
mod unmeasured;
mod usage;
mod values;
mod verdicts;
mod work;
