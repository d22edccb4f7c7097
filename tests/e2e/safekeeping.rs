//! perfx destroys no input, and can read every result that it writes.
