//! Reads what the command and the Python package both need from the machine: the user's text files, the
//! settings in pyproject.toml, and a description of the machine itself.

#![forbid(unsafe_code)]

pub mod config;
pub mod input;
pub mod machine;
