//! What a call executes, for `--metric work`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::benchmark::Input;

/// What a call executes, as `--metric work` counts it. None of the figures is a time.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Work {
    /// The bytecode instructions. Their number differs between versions of Python.
    pub instructions: u64,
    /// The calls of Python functions, with that of the benchmark itself.
    #[serde(default)]
    pub python_calls: u64,
    /// The calls that Python code makes of native functions. What those execute is not counted.
    #[serde(default)]
    pub native_calls: u64,
    /// What the count cannot see, and is evidently much of this call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<Unseen>,
    /// How the function was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
}

/// A part of a call that executes no instruction that perfx counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unseen {
    NativeCode,
    Waiting,
    ChildProcesses,
    BackgroundThreads,
}

impl Unseen {
    const ALL: [Self; 4] = [Self::NativeCode, Self::Waiting, Self::ChildProcesses, Self::BackgroundThreads];

    fn phrase(self) -> &'static str {
        match self {
            Self::NativeCode => "what happens inside native code",
            Self::Waiting => "waiting",
            Self::ChildProcesses => "what child processes do",
            Self::BackgroundThreads => "what threads that were already running do",
        }
    }
}

impl Work {
    /// Names what the count leaves out, or gives `None` if that is not evidently much of the call.
    pub fn unseen(&self) -> Option<String> {
        let parts = Unseen::ALL.into_iter().filter(|part| self.unseen.contains(part));
        let phrases: Vec<&str> = parts.map(Unseen::phrase).collect();
        if phrases.is_empty() {
            return None;
        }
        Some(format!("{}, which is much of a call", phrases.join(" and ")))
    }
}
