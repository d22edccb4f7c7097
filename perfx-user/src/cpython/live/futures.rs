//! Reads asyncio's futures and tasks.
//!
//! No header describes the classes that are written in C. In every version a future begins with its loop, its
//! first callback, that callback's context, and the list of its other callbacks. A task adds the future that
//! it awaits, its coroutine, its name and its context, and from 3.14 its node in a list of tasks. What lies
//! before those fields differs between releases, so they are found from the task's context.

use std::cell::Cell;

use perfx_common::python::ReadMemory as _;

use crate::cpython::objects::{Heap, Object};

const NATIVE_FUTURE: &str = "_asyncio.Future";
const NATIVE_TASK: &str = "_asyncio.Task";
/// These are the names of the class `contextvars.Context`, before and from 3.10.
const CONTEXT_CLASSES: [&str; 2] = ["Context", "_contextvars.Context"];
pub const MAX_TASK_BYTES: u32 = 512;

// These are offsets from a future's first field.
const FIRST_CALLBACK: u32 = 8;
const OTHER_CALLBACKS: u32 = 24;
// These say how many bytes before its context a task has each field.
const BEFORE_CONTEXT_WAITER: u32 = 24;
const BEFORE_CONTEXT_COROUTINE: u32 = 16;
const BEFORE_CONTEXT_NAME: u32 = 8;

pub struct Task {
    pub coroutine: Object,
    /// The future that the task awaits. A task that runs, or is scheduled to, has none.
    pub waiter: Option<Object>,
    /// A string, or from 3.12 the number of a task that has its default name.
    pub name: Option<Object>,
}

/// Reads futures, whether they are written in C or in Python.
pub struct Futures<'a> {
    pub heap: &'a Heap<'a>,
    /// The address of `None`.
    pub none: u64,
    /// The offset of a task's context, once a task has shown it.
    pub context_offset: &'a Cell<Option<u32>>,
}

impl Futures<'_> {
    /// Returns the class of this name among the bases of `object`.
    fn native_base(&self, object: Object, name: &str) -> Option<Object> {
        let class = self.heap.class_of(object)?;
        if class.name == name {
            return Some(class.object);
        }
        if class.name == NATIVE_FUTURE {
            return None;
        }
        let mut bases = self.heap.bases(object).into_iter();
        bases.find(|&base| self.heap.class(base).is_some_and(|class| class.name == name))
    }

    /// Returns whether a future that something awaits is still pending, or `None` if it is no future.
    pub fn is_pending(&self, future: Object) -> Option<bool> {
        let heap = self.heap;
        if self.native_base(future, NATIVE_FUTURE).is_none() {
            heap.attribute(future, "_asyncio_future_blocking")?;
            return Some(heap.is_string(heap.attribute_value(future, "_state")?, "PENDING"));
        }
        // Whatever awaits a future has added a callback, and the callbacks are taken as soon as it is done.
        let field = |offset| heap.field(future, heap.layout.object.first_field + offset);
        let has_others = || field(OTHER_CALLBACKS).is_some_and(|list| heap.item(list, 0).is_some());
        Some(field(FIRST_CALLBACK).is_some() || has_others())
    }

    /// Returns the futures that the result of `asyncio.gather` waits for.
    pub fn gathered(&self, future: Object) -> Option<Vec<Object>> {
        self.heap.sequence(self.heap.own_attribute(future, "_children")?)
    }

    /// Reads a task. Returns `None` for any other object.
    pub fn task(&self, task: Object) -> Option<Task> {
        let heap = self.heap;
        let Some(context) = self.context_offset_in(task) else {
            let waiter = heap.own_attribute(task, "_fut_waiter").filter(|waiter| waiter.0 != self.none);
            let coroutine = heap.own_attribute(task, "_coro")?;
            return Some(Task { coroutine, waiter, name: heap.own_attribute(task, "_name") });
        };
        Some(Task {
            coroutine: heap.field(task, context - BEFORE_CONTEXT_COROUTINE)?,
            waiter: heap.field(task, context - BEFORE_CONTEXT_WAITER),
            name: heap.field(task, context - BEFORE_CONTEXT_NAME),
        })
    }

    /// Returns the offset of the context in `task`, or `None` if that is no task written in C.
    pub fn context_offset_in(&self, task: Object) -> Option<u32> {
        let heap = self.heap;
        let class = self.native_base(task, NATIVE_TASK)?;
        if self.context_offset.get().is_none() {
            let size = heap.memory.word(class.0, heap.layout.class.basic_size)?.min(MAX_TASK_BYTES.into());
            let is_context = |offset: &u32| {
                let value = heap.field(task, *offset);
                value.is_some_and(|value| CONTEXT_CLASSES.iter().any(|name| heap.is_a(value, name)))
            };
            // The search leaves out the first fields, among which is the context of a callback.
            let first = heap.layout.object.first_field + OTHER_CALLBACKS;
            self.context_offset.set((first..size as u32).step_by(8).rfind(is_context));
        }
        self.context_offset.get()
    }
}
