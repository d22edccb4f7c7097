//! The release binary against real interpreters and the real kernel. Run `cargo xtask test`.

mod attaching;
mod changing;
mod checks;
mod doctor;
mod exactness;
mod files;
mod guard;
mod refusals;
mod results;
mod selectors;
mod time_split;
