//! What `perfx dump` finds: where each thread and each asyncio task is.

use perfx_common::telemetry::Cause;
use serde::Serialize;

use super::breakdown::{Place, by_key};
use super::origin::Origin;
use super::pid::Pid;

pub const FORMAT: &str = "perfx-dump";

#[derive(Debug, Serialize)]
pub struct Dump {
    pub format: &'static str,
    pub version: u32,
    pub processes: Vec<ProcessDump>,
}

#[derive(Debug, Serialize)]
pub struct ProcessDump {
    pub pid: Pid,
    pub python: String,
    /// The threads, the oldest first.
    pub threads: Vec<ThreadDump>,
    pub tasks: Vec<TaskDump>,
    /// This and the next count those that are left out, because they changed during every reading or because
    /// the dump had reached its limits.
    pub unread_threads: u64,
    pub unread_tasks: u64,
}

#[derive(Debug, Serialize)]
pub struct ThreadDump {
    /// The kernel's id for the thread, in perfx's pid namespace.
    pub id: Option<Pid>,
    /// The name that the `threading` module has for the thread.
    pub name: Option<String>,
    #[serde(serialize_with = "by_key::serialize")]
    pub cause: Cause,
    pub holds_gil: bool,
    pub stack: Stack,
}

#[derive(Debug, Serialize)]
pub struct TaskDump {
    pub name: Option<String>,
    pub state: TaskState,
    /// The names of the first few pending tasks that this one waits for.
    pub awaited_tasks: Vec<String>,
    /// The thread that runs the task, or the worker thread that the task waits for.
    pub thread: Option<Pid>,
    pub stack: Stack,
}

/// Whether a task runs, and otherwise what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Running,
    /// The task waits only for its turn in the event loop.
    Ready,
    Tasks,
    Thread,
    Sleep,
    Lock,
    Event,
    Queue,
    Network,
    /// The task awaits a future of which nothing more is known.
    Future,
}

/// The frames, from the outermost inwards.
pub type Stack = Vec<Frame>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    #[serde(flatten)]
    pub place: Place,
    /// Whether the file is the user's own, and no package's or the standard library's.
    pub is_own: bool,
}

impl From<Place> for Frame {
    fn from(place: Place) -> Self {
        Self { is_own: Origin::of(&place.file) == Origin::Application, place }
    }
}
