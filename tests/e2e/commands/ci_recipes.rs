//! The documented recipes for CI and for `git bisect` work.
