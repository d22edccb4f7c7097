//! A warning or a verdict names the true cause.
