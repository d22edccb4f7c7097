//! A regression comes with the functions and lines that account for it.
