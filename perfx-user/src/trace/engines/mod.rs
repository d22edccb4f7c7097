//! Arms probes on the target and its workers, and keeps their cost within a budget.
//!
//! An engine is a [`Probes`] for each process. A [`member::Member`] tells it what to report and
//! when, and a [`family::Family`] holds the members.

pub mod capabilities;
pub mod hook;
pub mod interpreter_uprobes;
pub mod watch;

use std::collections::HashSet;

use perfx_common::calls::Call;
use perfx_results::error::Result;

use crate::cpython::LoadedCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Watch,
    Hook,
    Usdt,
    Uprobe,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Watch, Self::Hook, Self::Usdt, Self::Uprobe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Hook => "hook",
            Self::Usdt => "usdt",
            Self::Uprobe => "uprobe",
        }
    }
}

/// A code object to report, and the function or block that it counts as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aim {
    pub function: u16,
    pub copy: LoadedCode,
}

impl Aim {
    pub fn pair(&self) -> (u64, u16) {
        (self.copy.code.address, self.function)
    }
}

/// Functions that a helper's question has brought under the probes.
#[derive(Default)]
pub struct Heard {
    pub functions: Vec<u16>,
    /// They may have been called already.
    pub are_late: bool,
}

/// One engine's probes in one process.
pub trait Probes {
    /// The code objects and functions that are reported now. `None` while that is changing.
    fn covered(&mut self) -> Option<HashSet<(u64, u16)>>;
    /// Sets out to report `aims`. [`Self::covered`] tells when that has taken effect.
    fn aim(&mut self, aims: &[Aim]) -> Result<()>;
    /// Arms the probes for a window, or disarms them.
    fn switch(&mut self, window: Option<u32>) -> Result<()>;

    /// perfx is about to be suspended, with the probes disarmed. The next switch undoes this.
    fn step_away(&mut self) {}

    /// Whether a copy of a function's code counts as the function, wherever it comes from.
    fn sees_copies(&self) -> bool {
        false
    }

    /// Whether code that is not covered will be, before it next runs.
    fn will_catch(&self, _aim: &Aim) -> bool {
        false
    }

    /// Whether aiming must be done between two windows.
    fn aims_between_windows(&self) -> bool {
        false
    }

    /// Goes on with work that takes time. True if the process should be looked at again now.
    fn tick(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn is_busy(&self) -> bool {
        false
    }

    /// Tells the helper of the functions that have been found anywhere, and lets a thread that has asked go on.
    fn catch_up(&mut self) {}

    /// Works out the answer to the helper's question. [`Self::catch_up`] gives it.
    fn hear(&mut self, _words: [u64; 4]) -> Heard {
        Heard::default()
    }

    fn watchpoints(&self) -> usize {
        0
    }

    /// What has become of a call that the kernel still has in flight.
    fn fate(&self, _frame: u64, _call: &Call) -> Fate {
        Fate::Open
    }

    /// Begins to take the probes out. They are out once [`Self::is_busy`] is false.
    fn detach(&mut self) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Open,
    EndedUnseen,
    NoCall,
}
