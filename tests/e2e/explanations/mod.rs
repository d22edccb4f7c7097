//! perfx says correctly where a call's time went, and why.

mod causes;
mod misleading_causes;
mod resource_usage;
mod source_lines;
