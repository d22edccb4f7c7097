//! `perfx completions` and `perfx man`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Command;
use crate::error::{Context, Result};
use crate::output::Destination;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "perfx", &mut script);
    Destination::Stdout.deliver(script)
}

pub fn man() -> Result<()> {
    let mut page = Vec::new();
    clap_mangen::Man::new(Command::command()).render(&mut page).or_fail("write the manual")?;
    Destination::Stdout.deliver(page)
}
