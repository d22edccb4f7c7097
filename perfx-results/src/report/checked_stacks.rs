//! Validates a trace's stacks before a flame graph or a profile uses them, since the trace may have been read
//! from a damaged or crafted file.

use std::collections::BTreeMap;
use std::iter;

use crate::error::{Error, Result};
use crate::model::breakdown::{Cause, Place};
use crate::model::stacks::{Stacks, Weight};
use crate::model::{Measured, Trace};
use crate::text::count;

// These two limits are several times what perfx records.
const MAX_FRAMES: usize = 65_536;
const MAX_DEPTH: usize = 512;
/// All stacks together may have at most this many frames, when each stack is written out in full.
const MAX_EXPANDED_FRAMES: usize = 16_000_000;

pub const TRUNCATED: &str =
    "there were more frames than perfx has room for, so the time of some is their callers'";
const EMPTY: &str =
    "no CPU sample and no wait fell inside a traced call, so there are no stacks. Trace for longer";

/// Why a trace has no stacks that can be used.
#[derive(Debug, thiserror::Error)]
pub enum NoStacks<'a> {
    #[error("{0}")]
    Unavailable(&'a str),
    #[error("they are damaged: {0}")]
    Damaged(&'static str),
    #[error("they are over the limit of {}", count(MAX_FRAMES as u64, "frame"))]
    TooManyFrames,
    #[error("they are over the limit of {}", count(MAX_DEPTH as u64, "level"))]
    TooDeep,
    #[error("they are over the limit of {} when written out", count(MAX_EXPANDED_FRAMES as u64, "frame"))]
    TooLongExpanded,
}

/// The time of one cause in one stack, and the number of samples or waits behind it.
#[derive(Clone, Copy, Default)]
pub struct StackTotal {
    pub time_ns: u64,
    pub count: u64,
}

/// The key is a stack's innermost frame, if it has any, and a cause.
pub type Totals = BTreeMap<(Option<u32>, Cause), StackTotal>;

/// Stacks in which every index is in range, and each parent comes before its children.
pub struct CheckedStacks<'a> {
    pub stacks: &'a Stacks,
    pub totals: Totals,
    /// The part of `totals` that is from slow calls.
    pub slow_totals: Totals,
}

/// Gives the number of frames in the stack that ends at `frame`, or `None` if `depths` lacks that frame.
fn depth_of(depths: &[usize], frame: Option<u32>) -> Option<usize> {
    match frame {
        Some(frame) => depths.get(frame as usize).copied(),
        None => Some(0),
    }
}

fn add_up(weights: &[Weight], depths: &[usize]) -> std::result::Result<Totals, NoStacks<'static>> {
    let mut totals = Totals::new();
    let mut expanded_frames = 0;
    for weight in weights {
        expanded_frames +=
            depth_of(depths, weight.frame).ok_or(NoStacks::Damaged("a weight has no frame"))?;
        let total = totals.entry((weight.frame, weight.cause)).or_default();
        total.time_ns = total.time_ns.saturating_add(weight.time_ns);
        total.count = total.count.saturating_add(weight.count);
    }
    if expanded_frames > MAX_EXPANDED_FRAMES {
        return Err(NoStacks::TooLongExpanded);
    }
    Ok(totals)
}

impl<'a> CheckedStacks<'a> {
    pub fn of(trace: &'a Trace) -> std::result::Result<Self, NoStacks<'a>> {
        let stacks = match &trace.stacks {
            Measured::Value(stacks) => stacks,
            Measured::Unavailable { unavailable } => return Err(NoStacks::Unavailable(unavailable)),
        };
        if stacks.frames.len().max(stacks.places.len()) > MAX_FRAMES {
            return Err(NoStacks::TooManyFrames);
        }
        let mut depths = Vec::new();
        for frame in &stacks.frames {
            if frame.place as usize >= stacks.places.len() {
                return Err(NoStacks::Damaged("a frame has no place"));
            }
            let parent_depth = depth_of(&depths, frame.parent)
                .ok_or(NoStacks::Damaged("a frame does not come after its parent"))?;
            if parent_depth == MAX_DEPTH {
                return Err(NoStacks::TooDeep);
            }
            depths.push(parent_depth + 1);
        }

        let totals = add_up(&stacks.weights, &depths)?;
        let slow_totals = add_up(&stacks.slow_weights, &depths)?;
        Ok(Self { stacks, totals, slow_totals })
    }

    /// Refuses a trace without usable stacks, for a format that has nothing else to show.
    pub fn required(trace: &'a Trace) -> Result<Self> {
        Self::of(trace).map_err(|reason| {
            Error::refusal(
                format!("the trace's stacks are unavailable: {reason}"),
                "use another --format; `perfx report MODULE.FUNCTION` gives a stored trace again",
            )
        })
    }

    /// Lists the warnings about the stacks. A format that holds only stacks has no place for them, so they go
    /// to stderr.
    pub fn caveats(&self) -> Vec<&'static str> {
        let mut caveats = Vec::new();
        if self.totals.is_empty() {
            caveats.push(EMPTY);
        }
        if self.stacks.is_truncated {
            caveats.push(TRUNCATED);
        }
        caveats
    }

    pub fn place(&self, frame: u32) -> &'a Place {
        &self.stacks.places[self.stacks.frames[frame as usize].place as usize]
    }

    /// Yields the index of each of a stack's places, from the innermost frame outwards.
    pub fn place_indices(&self, innermost: Option<u32>) -> impl Iterator<Item = usize> {
        let frame_at = |index: u32| self.stacks.frames[index as usize];
        let frames = iter::successors(innermost.map(frame_at), move |frame| frame.parent.map(frame_at));
        frames.map(|frame| frame.place as usize)
    }
}
