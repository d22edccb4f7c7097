//! Finds the functions and lines that account for a regression.
