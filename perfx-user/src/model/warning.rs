//! What a reader must know before trusting a result, and what to do about it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::target::Pid;
use crate::text::{count, nanoseconds, percent, some_of};

#[derive(Debug)]
pub enum Warning {
    Censored { coverage: f64, longest_window_ns: u64 },
    CopyPenalty { function: String, share: f64, samples: u64, factor: f64 },
    ProbeDominates { function: String, cost_per_call_ns: u64 },
    NoCalls { function: String },
    CodeReplaced { function: String },
    EndsNotSeen { calls: u64, heap_frames: bool },
    FellBehind { calls: u64 },
    Unaccounted,
    Greenlets,
    UntracedChildren(Vec<Pid>),
    TargetExecuted,
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Censored { coverage, longest_window_ns } => write!(
                out,
                "the probes were armed for {} of the run, and the counts are of that part only. The percentiles are \
                 censored: long calls are missed more often than short ones, and none longer than {} could be \
                 timed. Raise --max-overhead, or trace a function that is called less often",
                percent(*coverage),
                nanoseconds(*longest_window_ns)
            ),
            Self::CopyPenalty { function, share, samples, factor } => write!(
                out,
                "up to {} of the wall time reported for {function} is the copy penalty (from {}): on this CPU, bulk \
                 copies run {factor:.0} times slower while a watchpoint is armed. The remedy is the hook engine, \
                 which needs no watchpoint; this version of perfx does not have it",
                percent(*share),
                count(*samples, "sample")
            ),
            Self::ProbeDominates { function, cost_per_call_ns } => write!(
                out,
                "the calls of {function} are so short that the probes, at {} a call, are much of each duration. \
                 Trace its caller instead",
                nanoseconds(*cost_per_call_ns)
            ),
            Self::NoCalls { function } => {
                write!(
                    out,
                    "no call of {function} was seen from start to end. Check that this process is the one doing the work"
                )
            }
            Self::CodeReplaced { function } => write!(
                out,
                "{function} was reloaded, replaced or removed during the trace. perfx followed the name to its new \
                 code where it could; the time in doubt is left out of the coverage"
            ),
            Self::EndsNotSeen { calls, heap_frames: true } => write!(
                out,
                "the figures lack {} whose frame something kept, which hides the end on Python 3.9 and 3.10. \
                 From 3.11 such calls are timed",
                count(*calls, "call")
            ),
            Self::EndsNotSeen { calls, heap_frames: false } => write!(
                out,
                "the figures lack {} that began but had no visible end. A tool such as torch.compile may run \
                 other code in the function's place",
                count(*calls, "call")
            ),
            Self::FellBehind { calls } => write!(
                out,
                "perfx fell behind and lost {}. Send --calls and stderr somewhere faster, or raise --slower-than",
                count(*calls, "call")
            ),
            Self::Unaccounted => write!(
                out,
                "some hits were missed or made no sense, so the counts may be too low. Trace again"
            ),
            Self::Greenlets => write!(
                out,
                "greenlet is loaded. The wall time of a call that switches greenlets is right, but its split is \
                 the thread's, and includes the other greenlets"
            ),
            Self::UntracedChildren(pids) => write!(
                out,
                "child processes have these functions too, and were not traced: {}. Trace them by their own pids",
                some_of(&pids.iter().map(Pid::to_string).collect::<Vec<_>>(), 16)
            ),
            Self::TargetExecuted => write!(
                out,
                "the process executed another program, which ended the trace up to a second earlier than its \
                 duration says. Run perfx again to trace that program"
            ),
        }
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
