//! Lists the threads of one process, and finds the `PyThreadState` of each.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::source::SampledProcess;
use crate::cpython::{Heap, stacks};
use crate::process::{Pid, Process};

struct Entry<T> {
    /// The id by which the process knows the thread.
    id: Option<u32>,
    /// The address of the thread's `PyThreadState`, or zero.
    state: u64,
    data: T,
}

/// Keeps a `T` for each thread.
#[derive(Default)]
pub struct ThreadTable<T>(HashMap<Pid, Entry<T>>);

impl<T: Default> ThreadTable<T> {
    /// Adds the threads that are new, and removes and returns those that have ended.
    pub fn refresh(&mut self, process: &Process) -> Vec<T> {
        let living = process.threads();
        for &thread in &living {
            let new = || Entry { id: thread.namespace_local_id(), state: 0, data: T::default() };
            self.0.entry(thread).or_insert_with(new);
        }
        self.0.extract_if(|thread, _| !living.contains(thread)).map(|(_, entry)| entry.data).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|entry| &entry.data)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Pid, &mut T)> {
        self.0.iter_mut().map(|(&thread, entry)| (thread, &mut entry.data))
    }

    /// Calls `visit` for each thread. Its last argument returns the address of the thread's `PyThreadState`,
    /// or zero if it has none. That reads the target's memory, so it is done only on request.
    pub fn visit(
        &mut self,
        sampled: &SampledProcess,
        heap: &Heap,
        mut visit: impl FnMut(Pid, &mut T, &mut dyn FnMut() -> u64),
    ) {
        let ids: HashSet<u32> = self.0.values().filter_map(|entry| entry.id).collect();
        let id_of = |state| stacks::thread_id(heap, state, |id| ids.contains(&id));
        let states_by_id = LazyCell::new(|| {
            let states = stacks::thread_states(heap, &sampled.runtime);
            states.filter_map(|state| Some((id_of(state)?, state))).collect::<HashMap<u32, u64>>()
        });
        for (&thread, Entry { id, state, data }) in &mut self.0 {
            visit(thread, data, &mut || {
                if *state == 0 || id_of(*state) != *id {
                    *state = id.and_then(|id| states_by_id.get(&id).copied()).unwrap_or(0);
                }
                *state
            });
        }
    }
}
