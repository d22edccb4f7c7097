//! Takes the terminal over for a page, and gives it back.
//!
//! One thread does all reading and writing, so a terminal that blocks holds up nothing else. The
//! terminal goes on turning Ctrl-C and Ctrl-Z into signals, which work even then.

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

use super::keys::{Key, Keyboard};
use crate::sys::locking::lock;
use crate::sys::signals::SignalSet;
use crate::sys::stderr;

const TICK: Duration = Duration::from_millis(50);
const FRAME: Duration = Duration::from_millis(250);
/// Mends whatever else has written to the terminal.
const REPAINT: Duration = Duration::from_secs(5);
/// How long Ctrl-Z waits for a blocked terminal.
const PATIENCE: Duration = Duration::from_secs(1);
const LARGEST: u16 = 500;
/// The alternate screen, without a cursor or wrapping; and back.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";

pub trait Page: Send + 'static {
    fn draw(&mut self, buffer: &mut Buffer);
    fn press(&mut self, key: Key);
}

fn is_in_foreground() -> bool {
    termios::tcgetpgrp(io::stdin()) == Ok(getpgrp()) && termios::tcgetpgrp(io::stderr()) == Ok(getpgrp())
}

/// Whether a person, and no script or pager, is at both ends.
pub fn is_interactive() -> bool {
    io::stdout().is_terminal() && !stderr::is_terminal_dumb() && is_in_foreground()
}

/// Columns and rows.
pub fn size() -> (u16, u16) {
    let size = termios::tcgetwinsize(io::stderr()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col.min(LARGEST), size.ws_row.min(LARGEST)))
}

#[derive(Default)]
struct State {
    is_shown: bool,
    is_suspended: bool,
    is_closed: bool,
}

/// Lets Ctrl-Z give the terminal back first, if a [`Screen`] has it.
#[derive(Clone, Default)]
pub struct Handover(Arc<(Mutex<State>, Condvar)>);

impl Handover {
    /// Stops perfx, and returns once it has been continued.
    pub fn suspend(&self) {
        let (state, changed) = &*self.0;
        lock(state).is_suspended = true;
        let waited = changed.wait_timeout_while(lock(state), PATIENCE, |state| state.is_shown);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        // Sent to this thread, so that it cannot run on before the process stops.
        // SAFETY: the call takes only a number.
        unsafe { libc::raise(libc::SIGSTOP) };
        state.is_suspended = false;
    }
}

/// Dropping it restores the terminal.
pub struct Screen {
    handover: Handover,
    painter: Option<JoinHandle<()>>,
}

impl Screen {
    /// SIGINT must be handled by now, since `q` sends it.
    pub fn open(mut page: impl Page, handover: &Handover) -> Option<Self> {
        let shared = Some(handover.clone()).filter(|_| is_interactive())?;
        let painter = std::thread::Builder::new().spawn(move || paint(&mut page, &shared)).ok()?;
        Some(Self { handover: handover.clone(), painter: Some(painter) })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        lock(&self.handover.0.0).is_closed = true;
        drop(self.painter.take().map(JoinHandle::join));
    }
}

/// The terminal, while it is perfx's.
struct Taken {
    before: Termios,
    shown: Buffer,
    cleared: Instant,
    next_frame: Instant,
}

impl Taken {
    fn take() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let taken =
            Self { before, shown: Buffer::default(), cleared: Instant::now(), next_frame: Instant::now() };
        taken.set_modes()?;
        let _ = stderr::write(ENTER);
        Some(taken)
    }

    fn set_modes(&self) -> Option<()> {
        let mut modes = self.before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // Ctrl-\ would kill perfx with the terminal as it is now.
        for code in [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME, SpecialCodeIndex::VQUIT] {
            modes.special_codes[code] = 0;
        }
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes).ok()
    }

    fn draw(&mut self, page: &mut impl Page) -> io::Result<()> {
        let area = Rect::new(0, 0, size().0, size().1);
        // After a SIGSTOP, the shell has put its own modes back.
        if termios::tcgetattr(io::stdin())?.local_modes.contains(LocalModes::ICANON) {
            self.shown = Buffer::default();
            self.set_modes();
        }
        let (mut next, mut bytes) = (Buffer::empty(area), Vec::new());
        page.draw(&mut next);
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        let mut shown = std::mem::take(&mut self.shown);
        if shown.area != area {
            shown = Buffer::empty(area);
            bytes.extend(CLEAR);
        } else if self.cleared.elapsed() >= REPAINT {
            // No cell is like this, so each is written again, without the flicker of clearing.
            shown.content.iter_mut().for_each(|cell| cell.bg = Color::Black);
            self.cleared = Instant::now();
        }
        CrosstermBackend::new(&mut bytes).draw(shown.diff(&next).into_iter())?;
        stderr::write(&bytes)?;
        self.shown = next;
        Ok(())
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        // In the background the modes are another program's.
        if is_in_foreground() {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        }
        let _ = stderr::write(LEAVE);
    }
}

fn paint(page: &mut impl Page, handover: &Handover) {
    // Touching the terminal from the background would stop perfx.
    SignalSet::of(&[libc::SIGTTIN, libc::SIGTTOU]).block();
    let ((state, changed), mut taken, mut keyboard) = (&*handover.0, None::<Taken>, Keyboard::default());
    loop {
        let mut orders = lock(state);
        if orders.is_closed {
            return;
        }
        let is_wanted = !orders.is_suspended && is_in_foreground();
        orders.is_shown |= is_wanted;
        drop(orders);
        taken = taken.filter(|_| is_wanted).or_else(|| is_wanted.then(Taken::take)?);
        let Some(taken) = &mut taken else {
            lock(state).is_shown = false;
            changed.notify_all();
            std::thread::sleep(TICK);
            continue;
        };
        if Instant::now() >= taken.next_frame {
            // After a failure the next frame is drawn whole.
            let _ = taken.draw(page);
            taken.next_frame = Instant::now() + FRAME;
        }
        for key in typed().into_iter().filter_map(|byte| keyboard.hear(byte)) {
            match key {
                Key::Letter(b'q') => _ = kill_process(getpid(), Signal::INT),
                key => page.press(key),
            }
            taken.next_frame = Instant::now();
        }
    }
}

/// Waits for one tick at most.
fn typed() -> Vec<u8> {
    let (stdin, mut bytes) = (io::stdin(), [0; 256]);
    let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&tick)) != Ok(1) {
        return Vec::new();
    }
    let length = rustix::io::read(&stdin, &mut bytes).unwrap_or(0);
    if length == 0 {
        std::thread::sleep(TICK);
    }
    bytes[..length].to_vec()
}
