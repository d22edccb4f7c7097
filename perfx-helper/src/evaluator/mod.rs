//! Controls the hooks through which the helper sees calls before 3.12: a PEP 523 frame evaluator, and on
//! 3.11 also a profile function. The functions that run in those hooks are in [`crate::callbacks`].

pub mod profile_function;
pub mod slot;
pub mod subscript;
