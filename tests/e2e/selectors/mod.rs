//! A selector picks the code that the user means.

mod automatic_choice;
mod blocks;
mod decorated_functions;
mod kinds_of_function;
mod native_functions;
