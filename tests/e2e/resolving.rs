//! A selector means the function that the user wrote under that name.
