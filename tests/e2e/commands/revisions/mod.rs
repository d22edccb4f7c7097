//! `--against` and `--build` make each side run its own revision, with the same benchmark code.

mod benchmark_code;
mod builds;
mod checkout;
mod imports;
