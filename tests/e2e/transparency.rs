//! A program does under every engine what it does untraced.
