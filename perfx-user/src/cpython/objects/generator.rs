//! Reads generators, coroutines and asynchronous generators, which all have one structure.

use perfx_common::python::{ReadMemory as _, untag};

use super::heap::{Heap, Object};

/// The value of a frame's `owner` if a generator or a coroutine holds the frame, from 3.11.
pub const OWNED_BY_GENERATOR: u32 = 1;
/// From 3.14, a slot of the value stack that has both of these bits holds a number and no object.
const INTEGER_TAG: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeneratorState {
    /// The generator has not started, or is at a `yield` or an `await`. The number is its frame's address.
    Suspended(u64),
    Running(u64),
    Finished,
}

impl Heap<'_> {
    pub fn is_generator(&self, object: Object) -> bool {
        ["coroutine", "generator", "async_generator"].iter().any(|class| self.is_a(object, class))
    }

    /// Returns the generator or coroutine that owns a frame, or `None` for the frame of a plain function.
    pub fn generator_of(&self, frame: u64) -> Option<Object> {
        let generator = if let Some(stack) = &self.layout.data_stack {
            if self.memory.byte(frame, stack.owner)? != OWNED_BY_GENERATOR {
                return None;
            }
            Object(frame.wrapping_sub(stack.generator_frame.into()))
        } else {
            self.field(Object(frame), self.layout.heap_frames.as_ref()?.generator)?
        };
        self.is_generator(generator).then_some(generator)
    }

    pub fn generator_state(&self, generator: Object) -> Option<GeneratorState> {
        if let Some(stack) = &self.layout.data_stack {
            let frame = generator.0.wrapping_add(stack.generator_frame.into());
            let state = (self.memory.byte(generator.0, stack.generator_state)? as u8).cast_signed();
            // The state of a running generator is the last before those of a finished one.
            return Some(match i64::from(state) - i64::from(stack.finished_state) {
                0.. => GeneratorState::Finished,
                -1 => GeneratorState::Running(frame),
                _ => GeneratorState::Suspended(frame),
            });
        }
        let frames = self.layout.heap_frames.as_ref()?;
        Some(match self.memory.word(generator.0, frames.generator_frame)? {
            0 => GeneratorState::Finished,
            frame if self.memory.byte(frame, frames.state)? == frames.executing => {
                GeneratorState::Running(frame)
            }
            frame => GeneratorState::Suspended(frame),
        })
    }

    /// Returns the topmost object on the value stack of a suspended frame. At an `await`, that is what the
    /// frame awaits. From 3.11 the stack begins after the code's `variable_count` variables.
    pub fn stack_top(&self, frame: u64, variable_count: u32) -> Option<Object> {
        let memory = &self.memory;
        let layout = &self.layout.frame;
        let variables = frame.wrapping_add(layout.variables.into());
        let (bottom, counted_from) = match &self.layout.heap_frames {
            Some(frames) => {
                let bottom = memory.word(frame, frames.stack_base)?;
                (bottom, bottom)
            }
            None => (variables.wrapping_add(8 * u64::from(variable_count)), variables),
        };
        let end = match layout.stack_pointer {
            Some(offset) => memory.word(frame, offset)?,
            None => counted_from.wrapping_add_signed(8 * i64::from(memory.int(frame, layout.stack_depth?)?)),
        };
        // From 3.15 the awaited object has a null or an index above it.
        let slots = [8, 16].map(|below| end.wrapping_sub(below));
        let mut values =
            slots.into_iter().filter(|&slot| slot >= bottom).map_while(|slot| memory.word(slot, 0));
        let top = values.find(|&value| untag(value) != 0 && value & INTEGER_TAG != INTEGER_TAG)?;
        Some(Object(untag(top)))
    }
}
