//! `--capture`, `--group-by` and `--size`, and the types of exceptions.

mod exceptions;
mod findings;
mod objects;
mod refusals;
mod secrets;
mod support;
