//! perfx measures what a call asks of a GPU, and what ML frameworks do inside it.

mod driver_calls;
mod real_frameworks;
