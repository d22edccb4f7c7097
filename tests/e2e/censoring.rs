//! A figure that the guard has cut is a stated lower bound.
