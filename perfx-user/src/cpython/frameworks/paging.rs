//! The library functions that fetch the next part of one large result.
//!
//! Each part takes a round trip, but such a loop is the right way to read the result.

/// These are the names of the functions, without their classes.
const PAGING_FUNCTIONS: [&str; 13] = [
    // Python's database API, and what drivers and ORMs build on it for cursors on the server.
    "fetchmany",
    "fetchone",
    "fetchall",
    "_fetch_gen",
    "cursor_iter",
    "_fetchmany_impl",
    "_buffer_rows",
    // asyncpg's cursors.
    "_exec",
    "_bind_exec",
    // redis-py's iterators.
    "scan_iter",
    "sscan_iter",
    "hscan_iter",
    "zscan_iter",
];

/// Returns whether a library's function with this qualified name fetches the next part of a result.
pub fn is_paging(function: &str) -> bool {
    function.rsplit('.').next().is_some_and(|name| PAGING_FUNCTIONS.contains(&name))
}
