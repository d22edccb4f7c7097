//! The release binary against real interpreters and the real kernel. Run `cargo xtask test`.

mod attaching;
mod blocks;
mod causes;
mod changing;
mod checks;
mod doctor;
mod exactness;
mod files;
mod guard;
mod hooking;
mod launching;
mod lines;
mod matrix;
mod native;
mod refusals;
mod results;
mod selectors;
mod steps;
mod time_split;
mod top;
mod tree;
mod usage;
mod workers;
