//! The library functions that fetch the next part of one large result.
//!
//! Each part takes a round trip, but such a loop is the right way to read the result.

use perfx_results::model::breakdown::Place;

const ITERATORS: &[&str] = &["__iter__", "__next__", "__aiter__", "__anext__"];

/// Each row has the end of a file's path, and functions in that file.
const PAGING_FUNCTIONS: &[(&str, &[&str])] = &[
    // These belong to Python's database API, so any driver may have them.
    ("", &["fetchone", "fetchmany"]),
    ("server_cursor.py", ITERATORS),
    ("server_cursor_async.py", ITERATORS),
    ("/asyncpg/cursor.py", &["__anext__", "fetch", "fetchrow"]),
    ("/django/db/models/sql/compiler.py", &["cursor_iter"]),
    ("/sqlalchemy/engine/cursor.py", &["_buffer_rows"]),
    ("/redis/commands/core.py", &["scan_iter", "sscan_iter", "hscan_iter", "zscan_iter"]),
];

/// Returns whether a library's function fetches the next part of a result.
pub fn is_paging(place: &Place) -> bool {
    let name = place.function.rsplit('.').next().unwrap_or_default();
    PAGING_FUNCTIONS.iter().any(|(suffix, names)| place.file.ends_with(suffix) && names.contains(&name))
}
