//! What the first release measured is still measured.
