//! `--metric work` counts what a call executes.
