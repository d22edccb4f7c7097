//! `compare` judges traces by their tails, counts and totals.
