//! Counts the queries of SQLite, which has no socket for the kernel to watch.
