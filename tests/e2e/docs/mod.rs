//! What the documentation states or shows is true.

mod engine_table;
mod example_commands;
mod limits;
mod links;
mod tutorial;
