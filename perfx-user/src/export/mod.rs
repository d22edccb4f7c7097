//! Sends calls to the systems that a fleet already runs.
