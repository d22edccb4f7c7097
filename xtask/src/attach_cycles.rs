//! `cargo xtask cycles` runs many more cycles of the test that attaches the hook engine to a process, and
//! then either detaches it or kills perfx.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use perfx_tests::depth::Depth;
use perfx_tests::python::Python;

use crate::{provision, shell};

const KILL_EVERY: usize = 10;

pub fn run(total: usize) -> Result<()> {
    provision::interpreters()?;
    if !shell::is_root() {
        return shell::run_again_as_root("perfx loads eBPF programs");
    }
    let pythons = Python::for_engine_at("hook", Depth::Heavy);
    let seed = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let each = total.div_ceil(pythons.len()).next_multiple_of(KILL_EVERY);
    for python in &pythons {
        perfx_tests::attach_cycles::run(python, each, KILL_EVERY, seed + u64::from(python.minor));
        println!("{}: {each} cycles, {} of them killed, and no harm", python.label, each / KILL_EVERY);
    }
    Ok(())
}
