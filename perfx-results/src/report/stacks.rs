//! A trace's stacks, checked, since they may come from any file.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::model::breakdown::{Cause, Place};
use crate::model::stacks::{Frame, Stacks};
use crate::model::{Measured, Trace};
use crate::text::count;

/// Both are several times what perfx records.
const MAX_FRAMES: usize = 65_536;
const MAX_DEPTH: usize = 512;
/// Of all the stacks, each written out in full.
const MAX_LENGTH: usize = 16_000_000;

pub const TRUNCATED: &str =
    "there were more frames than perfx has room for, so the time of some is their callers'";

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub time_ns: u64,
    pub count: u64,
}

/// Every index is in range, and a parent comes before its children.
pub struct Forest<'a> {
    pub stacks: &'a Stacks,
    /// By the innermost frame and the cause.
    pub amounts: BTreeMap<(Option<u32>, Cause), Amount>,
}

impl<'a> Forest<'a> {
    /// The error says why there is none.
    pub fn of(trace: &'a Trace) -> std::result::Result<Self, String> {
        let stacks = match &trace.stacks {
            Measured::Value(stacks) => stacks,
            Measured::Unavailable { unavailable } => return Err(unavailable.clone()),
        };
        let damaged = |why: &str| format!("they are damaged: {why}");
        let over = |most: usize, what| format!("they are over the limit of {}", count(most as u64, what));
        if stacks.frames.len().max(stacks.places.len()) > MAX_FRAMES {
            return Err(over(MAX_FRAMES, "frame"));
        }
        let mut depths: Vec<usize> = Vec::new();
        let depth_of = |depths: &[usize], frame: Option<u32>| {
            frame.map_or(Some(0), |frame| depths.get(frame as usize).copied())
        };
        for Frame { parent, place } in &stacks.frames {
            stacks.places.get(*place as usize).ok_or_else(|| damaged("a frame has no place"))?;
            let depth = depth_of(&depths, *parent)
                .ok_or_else(|| damaged("a frame does not come after its parent"))?;
            if depth == MAX_DEPTH {
                return Err(over(MAX_DEPTH, "level"));
            }
            depths.push(depth + 1);
        }
        let (mut amounts, mut length) = (BTreeMap::<_, Amount>::new(), 0);
        for weight in &stacks.weights {
            length += depth_of(&depths, weight.frame).ok_or_else(|| damaged("a weight has no frame"))?;
            let sum = amounts.entry((weight.frame, weight.cause)).or_default();
            sum.time_ns = sum.time_ns.saturating_add(weight.time_ns);
            sum.count = sum.count.saturating_add(weight.count);
        }
        if length > MAX_LENGTH {
            return Err(format!("{} when written out", over(MAX_LENGTH, "frame")));
        }
        Ok(Self { stacks, amounts })
    }

    /// For a format that has nothing else to show, and so no place for a caveat but stderr.
    pub fn required(trace: &'a Trace) -> Result<Self> {
        let forest = Self::of(trace).map_err(|reason| {
            Error::refusal(
                format!("the trace's stacks are unavailable: {reason}"),
                "use another --format; `perfx report MODULE.FUNCTION` gives a stored trace again",
            )
        })?;
        Ok(forest)
    }

    pub fn caveats(&self) -> Vec<&'static str> {
        let mut caveats = Vec::new();
        if self.amounts.is_empty() {
            caveats.push("no CPU sample and no wait fell inside a traced call, so there are no stacks. Trace for longer");
        }
        if self.stacks.is_truncated {
            caveats.push(TRUNCATED);
        }
        caveats
    }

    pub fn place(&self, frame: u32) -> &'a Place {
        &self.stacks.places[self.stacks.frames[frame as usize].place as usize]
    }

    /// The indices of a stack's places, from the inside out.
    pub fn places(&self, innermost: Option<u32>) -> impl Iterator<Item = usize> {
        let at = |frame: u32| self.stacks.frames[frame as usize];
        std::iter::successors(innermost.map(at), move |frame| frame.parent.map(at))
            .map(|frame| frame.place as usize)
    }
}
