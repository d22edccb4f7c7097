//! The headline and the cards on a function whose work was counted.
