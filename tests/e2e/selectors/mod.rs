//! A selector picks the code that the user means.

mod blocks;
mod decorated_functions;
mod kinds_of_function;
mod native_functions;
