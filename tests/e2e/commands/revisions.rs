//! `--against` and `--build` make each side run its own revision, with the same benchmark code.
