//! A finding names the peer or the holder for which a request waits, against real servers.

mod cases;
mod comparisons;
mod counts;
mod holders;
mod round_trips;
mod shapes;
mod shop;
mod slow_peers;
