//! Puts the terminal in full-screen mode, draws a [`Page`] on it, and restores the terminal afterwards.
//!
//! One thread does all of the terminal's input and output, so a blocked terminal holds up no other thread.
//! Ctrl-C and Ctrl-Z still generate signals, so those keys work even while that thread is blocked.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpgrp, getpid, kill_process};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::keys::{Key, KeyDecoder};
use crate::output::stderr;
use crate::sys::locking::lock;
use crate::sys::signals::{SignalSet, stop_own_process};

const INPUT_POLL_INTERVAL: Duration = Duration::from_millis(50);
const FRAME_INTERVAL: Duration = Duration::from_millis(250);
/// The whole screen is drawn again this often, in case another program has written to it.
const REPAINT_INTERVAL: Duration = Duration::from_secs(5);
/// How long Ctrl-Z waits for a blocked terminal to be restored.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(1);
/// The most columns or rows that are used, which bounds the size of the buffers.
const MAX_DIMENSION: u16 = 500;
/// Switches to the alternate screen, hides the cursor and turns line wrapping off.
const ENTER_FULL_SCREEN: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE_FULL_SCREEN: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";

/// The contents of a full-screen view. Its methods run on the terminal's thread.
pub trait Page: Send + 'static {
    fn draw(&mut self, buffer: &mut Buffer);
    /// Handles any key but `q`, which interrupts perfx.
    fn handle_key(&mut self, key: Key);
}

fn is_in_foreground() -> bool {
    termios::tcgetpgrp(io::stdin()) == Ok(getpgrp()) && termios::tcgetpgrp(io::stderr()) == Ok(getpgrp())
}

/// Returns whether perfx is in the foreground of a terminal, with no script or pager at its input or output.
pub fn is_interactive() -> bool {
    io::stdout().is_terminal() && !stderr::is_terminal_dumb() && is_in_foreground()
}

/// Returns the terminal's area, or the usual 80 by 24 if it does not report one.
pub fn area() -> Rect {
    match termios::tcgetwinsize(io::stderr()) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
            Rect::new(0, 0, size.ws_col.min(MAX_DIMENSION), size.ws_row.min(MAX_DIMENSION))
        }
        _ => Rect::new(0, 0, 80, 24),
    }
}

#[derive(Default)]
struct ScreenState {
    /// Whether the terminal is in full-screen mode, or is about to be.
    is_shown: bool,
    /// Whether Ctrl-Z has asked for the terminal to be restored.
    is_suspended: bool,
    is_closed: bool,
}

/// Suspends perfx for Ctrl-Z, after any open [`Screen`] has restored the terminal.
#[derive(Clone, Default)]
pub struct SuspendHandle(Arc<(Mutex<ScreenState>, Condvar)>);

impl SuspendHandle {
    /// Stops perfx, and returns once it has been continued.
    pub fn suspend(&self) {
        let (state, changed) = &*self.0;
        lock(state).is_suspended = true;
        let waited = changed.wait_timeout_while(lock(state), SUSPEND_TIMEOUT, |state| state.is_shown);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        stop_own_process();
        state.is_suspended = false;
    }
}

/// An open full-screen view. Dropping it restores the terminal.
pub struct Screen {
    suspend: SuspendHandle,
    thread: Option<JoinHandle<()>>,
}

impl Screen {
    /// Starts drawing `page`, or returns `None` if the terminal is not interactive. SIGINT must already
    /// have a handler, because the key `q` sends it.
    pub fn open(mut page: impl Page, suspend: &SuspendHandle) -> Option<Self> {
        if !is_interactive() {
            return None;
        }
        let shared = suspend.clone();
        let thread = std::thread::Builder::new().spawn(move || run_screen(&mut page, &shared)).ok()?;
        Some(Self { suspend: suspend.clone(), thread: Some(thread) })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let (state, _) = &*self.suspend.0;
        lock(state).is_closed = true;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// The terminal while it is in full-screen mode and passes on each key at once. Dropping it restores
/// the terminal.
struct RawTerminal {
    saved_modes: Termios,
    /// What is on the screen now. Only the cells that differ from it are written.
    shown: Buffer,
    last_repaint: Instant,
    next_frame: Instant,
}

impl RawTerminal {
    fn enter() -> Option<Self> {
        let saved_modes = termios::tcgetattr(io::stdin()).ok()?;
        let terminal = Self {
            saved_modes,
            shown: Buffer::default(),
            last_repaint: Instant::now(),
            next_frame: Instant::now(),
        };
        terminal.set_modes()?;
        let _ = stderr::write(ENTER_FULL_SCREEN);
        Some(terminal)
    }

    fn set_modes(&self) -> Option<()> {
        let mut modes = self.saved_modes.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // Reads are made to return at once. Ctrl-\ is disabled, because it would kill perfx without
        // restoring the terminal.
        for code in [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME, SpecialCodeIndex::VQUIT] {
            modes.special_codes[code] = 0;
        }
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes).ok()
    }

    fn draw(&mut self, page: &mut impl Page) -> io::Result<()> {
        let area = area();
        // Canonical mode is on again only if perfx was stopped, as by SIGSTOP, and the shell has restored its
        // own modes and written to the screen. So the modes are set again, and everything is redrawn.
        if termios::tcgetattr(io::stdin())?.local_modes.contains(LocalModes::ICANON) {
            self.shown = Buffer::default();
            self.set_modes();
        }
        let mut next = Buffer::empty(area);
        let mut bytes = Vec::new();
        page.draw(&mut next);
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        let mut shown = std::mem::take(&mut self.shown);
        if shown.area != area {
            shown = Buffer::empty(area);
            bytes.extend(CLEAR);
        } else if self.last_repaint.elapsed() >= REPAINT_INTERVAL {
            // This forces a repaint without clearing the screen, which would flicker. No page uses a black
            // background, so every cell now differs from the next frame and is written again.
            shown.content.iter_mut().for_each(|cell| cell.bg = Color::Black);
            self.last_repaint = Instant::now();
        }
        CrosstermBackend::new(&mut bytes).draw(shown.diff(&next).into_iter())?;
        stderr::write(&bytes)?;
        self.shown = next;
        Ok(())
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // If perfx is in the background, the terminal's modes belong to another program.
        if is_in_foreground() {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.saved_modes);
        }
        let _ = stderr::write(LEAVE_FULL_SCREEN);
    }
}

/// Runs on the terminal's thread until the screen is closed. It draws and reads keys whenever perfx is
/// in the foreground.
fn run_screen(page: &mut impl Page, suspend: &SuspendHandle) {
    // Unless these signals are blocked, touching the terminal from the background stops perfx.
    SignalSet::of(&[libc::SIGTTIN, libc::SIGTTOU]).block();
    let (state, changed) = &*suspend.0;
    let mut terminal: Option<RawTerminal> = None;
    let mut decoder = KeyDecoder::default();
    loop {
        let mut current = lock(state);
        if current.is_closed {
            return;
        }
        let should_show = !current.is_suspended && is_in_foreground();
        current.is_shown |= should_show;
        drop(current);
        if !should_show {
            terminal = None;
        } else if terminal.is_none() {
            terminal = RawTerminal::enter();
        }
        let Some(terminal) = &mut terminal else {
            lock(state).is_shown = false;
            changed.notify_all();
            std::thread::sleep(INPUT_POLL_INTERVAL);
            continue;
        };
        if Instant::now() >= terminal.next_frame {
            // An error can be ignored, because the next frame is then drawn in full.
            let _ = terminal.draw(page);
            terminal.next_frame = Instant::now() + FRAME_INTERVAL;
        }
        for key in read_input().into_iter().filter_map(|byte| decoder.push_byte(byte)) {
            match key {
                Key::Letter(b'q') => _ = kill_process(getpid(), Signal::INT),
                key => page.handle_key(key),
            }
            terminal.next_frame = Instant::now();
        }
    }
}

/// Returns what the user has typed, after waiting at most [`INPUT_POLL_INTERVAL`] for it.
fn read_input() -> Vec<u8> {
    let stdin = io::stdin();
    let mut bytes = [0; 256];
    let timeout = Timespec { tv_sec: 0, tv_nsec: INPUT_POLL_INTERVAL.subsec_nanos().into() };
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout)) != Ok(1) {
        return Vec::new();
    }
    let length = rustix::io::read(&stdin, &mut bytes).unwrap_or(0);
    if length == 0 {
        // A terminal that has hung up is always readable, so the loop would spin without this pause.
        std::thread::sleep(INPUT_POLL_INTERVAL);
    }
    bytes[..length].to_vec()
}
