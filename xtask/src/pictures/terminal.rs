//! Runs a full-screen program in a pseudo-terminal, and captures its screen as styled text.

use std::fmt::Write;
use std::io::Read;
use std::path::Path;

use anstyle::{Ansi256Color, Color, Effects, RgbColor, Style};
use anyhow::{Context, Result, ensure};
use pty_process::blocking::Command;
use rustix::io::Errno;

const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

/// A full-screen program sends this sequence when it ends, and the terminal then discards the last frame.
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";

/// Runs `program` to its end, and returns the last frame that it drew, as lines of text with ANSI styles.
pub fn capture_last_frame(program: &Path, arguments: &str) -> Result<String> {
    let output = run_in_terminal(program, arguments)?;
    let (frames, _) = output
        .rsplit_once(LEAVE_ALTERNATE_SCREEN)
        .with_context(|| format!("the program did not fill the screen: {output}"))?;
    let mut emulator = vt100::Parser::new(ROWS.try_into()?, COLUMNS.try_into()?, 0);
    emulator.process(frames.as_bytes());
    styled_text(emulator.screen())
}

/// Returns everything that the program wrote to its terminal.
fn run_in_terminal(program: &Path, arguments: &str) -> Result<String> {
    let (mut master, slave) = pty_process::blocking::open()?;
    master.resize(pty_process::Size::new(ROWS, COLUMNS))?;
    let mut child = Command::new(program)
        .args(arguments.split(' '))
        .env("TERM", "xterm-256color")
        .env_remove("NO_COLOR")
        .spawn(slave)?;

    let mut bytes = Vec::new();
    // Linux ends a pseudo-terminal's output with EIO, once the program has closed its side.
    if let Err(error) = master.read_to_end(&mut bytes)
        && Errno::from_io_error(&error) != Some(Errno::IO)
    {
        return Err(error.into());
    }
    let output = String::from_utf8(bytes)?;
    let status = child.wait()?;
    ensure!(status.success(), "{} failed with {status}: {output}", program.display());
    Ok(output)
}

/// Writes the screen out cell by cell. vt100's own formatted output skips blanks by moving the cursor,
/// which the SVG renderer does not understand.
fn styled_text(screen: &vt100::Screen) -> Result<String> {
    let mut text = String::new();
    let mut current = Style::new();
    for row in 0..ROWS {
        if row > 0 {
            text.push('\n');
        }
        for column in 0..COLUMNS {
            let cell = screen.cell(row, column).context("the screen lacks a cell")?;
            if cell.is_wide_continuation() {
                continue;
            }
            let style = style_of(cell);
            if style != current {
                write!(text, "{}{style}", anstyle::Reset)?;
                current = style;
            }
            text.push_str(if cell.has_contents() { cell.contents() } else { " " });
        }
    }
    Ok(text)
}

/// Reverse video becomes bold, and backgrounds are left out. anstyle-svg draws a background too wide behind
/// a character that XML escapes, such as the `>` that marks the selected row.
fn style_of(cell: &vt100::Cell) -> Style {
    let is_bold = cell.bold() || cell.inverse();
    let effects = Effects::new().set(Effects::BOLD, is_bold).set(Effects::DIMMED, cell.dim());
    Style::new().fg_color(color_of(cell.fgcolor())).effects(effects)
}

fn color_of(color: vt100::Color) -> Option<Color> {
    match color {
        vt100::Color::Default => None,
        vt100::Color::Idx(index) => Some(Ansi256Color(index).into()),
        vt100::Color::Rgb(red, green, blue) => Some(RgbColor(red, green, blue).into()),
    }
}
