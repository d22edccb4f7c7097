//! `perfx completions` and `perfx man` generate a completion script and the manual page from the options.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use perfx_results::error::{Context, Result};

use crate::cli::Cli;
use crate::output::Destination;

const LAST_SECTIONS: &str = "\
.SH \"EXIT STATUS\"
.TP\n0\nFine.
.TP\n1\nA regression.
.TP\n2\nThe request cannot be met as given.
.TP\n3\nSomething failed while running.
.SH ENVIRONMENT
.TP\nPERFX_STORE\nThe folder of stored results.
.TP\nNO_COLOR\nTurns colours off.
.SH EXAMPLE
sudo perfx trace \\-\\-pid 1234 \\-\\-func shop.views.checkout
.SH \"SEE ALSO\"
The manual, in /usr/share/doc/perfx or in the docs folder of the source.
";

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "perfx", &mut script);
    Destination::Stdout.deliver(script)
}

pub fn man() -> Result<()> {
    Destination::Stdout.deliver(page().or_fail("write the manual")?)
}

/// Returns the manual as one page of roff, with a section for each command.
fn page() -> io::Result<Vec<u8>> {
    let mut perfx = Cli::command().disable_help_subcommand(true);
    perfx.build();
    let mut page = Vec::new();
    let top = Man::new(perfx.clone()).manual("User Commands");
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    page.extend(b".SH SYNOPSIS\n.B perfx\n.I COMMAND\n.RI [ OPTIONS ]\n");
    for command in perfx.get_subcommands() {
        let manual = Man::new(command.clone());
        let mut section = Vec::new();
        manual.render_description_section(&mut section)?;
        manual.render_options_section(&mut section)?;
        page.extend(format!(".SH \"PERFX {}\"\n", command.get_name().to_uppercase()).bytes());
        // clap_mangen starts each part with a heading and with its definition of an apostrophe. Both are
        // dropped.
        for line in String::from_utf8_lossy(&section).lines() {
            if ![".SH", ".ie", ".el"].iter().any(|start| line.starts_with(start)) {
                page.extend(line.bytes());
                page.push(b'\n');
            }
        }
    }
    page.extend(LAST_SECTIONS.bytes());
    Ok(page)
}
