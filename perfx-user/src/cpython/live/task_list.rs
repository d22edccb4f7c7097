//! Finds a process's asyncio tasks, whichever event loop runs them.

use std::collections::HashSet;

use perfx_common::python::ReadMemory as _;

use super::futures::MAX_TASK_BYTES;
use super::snapshot::Snapshot;
use crate::cpython::objects::{Heap, Object};

/// The tasks beyond this many are not found.
const MAX_TASKS: usize = 1 << 19;
const READS_PER_LISTING: u64 = 8 * MAX_TASKS as u64;
/// These globals of `asyncio.tasks` are `WeakSet`s of tasks, before and from 3.12.
const WEAK_SETS: [&str; 2] = ["_all_tasks", "_scheduled_tasks"];
/// This global is the set of the tasks that are taking their first step eagerly, from 3.12.
const EAGER_SET: &str = "_eager_tasks";
/// How many times a list of tasks is walked before a part of it is accepted.
const ATTEMPTS: usize = 4;

impl Snapshot<'_> {
    /// Returns the objects that asyncio has registered as tasks, each once. Some may have ended.
    pub fn task_objects(&self) -> Vec<Object> {
        let heap = self.runtime.heap(READS_PER_LISTING);
        let mut tasks = Vec::new();
        let mut list_heads = Vec::new();
        for interpreter in self.runtime.interpreters(&heap) {
            if let Some(module) = heap.dict_item(interpreter.modules, "asyncio.tasks") {
                tasks.extend(tasks_in_sets(&heap, module));
                tasks.truncate(MAX_TASKS);
            }
            if let Some(lists) = &heap.layout.tasks {
                list_heads.push(interpreter.address.wrapping_add(lists.of_interpreter.into()));
            }
        }
        // From 3.14, a task that is written in C is in a linked list instead.
        if let Some(lists) = &heap.layout.tasks {
            let states = self.thread_states().into_iter();
            list_heads.extend(states.map(|state| state.wrapping_add(lists.of_thread.into())));
        }
        let nodes = list_heads.into_iter().flat_map(|head| list_nodes(&heap, head));
        tasks.extend(nodes.take(MAX_TASKS - tasks.len()).filter_map(|node| self.task_of_node(&heap, node)));
        tasks.sort_unstable_by_key(|task| task.0);
        tasks.dedup();
        tasks
    }

    /// Returns the task that has this node of a list. The node follows the task's context.
    fn task_of_node(&self, heap: &Heap, node: u64) -> Option<Object> {
        let task_with = |context: u32| Object(node.wrapping_sub(u64::from(context) + 8));
        if let Some(context) = self.cache.task_context_offset.get() {
            return Some(task_with(context));
        }
        let futures = self.futures(heap);
        let mut offsets = (0..MAX_TASK_BYTES).step_by(8);
        offsets.find(|&context| futures.context_offset_in(task_with(context)) == Some(context)).map(task_with)
    }
}

fn tasks_in_sets(heap: &Heap, module: Object) -> Vec<Object> {
    let globals = heap.own_entries(module);
    let references_in = |set| heap.set_items(heap.own_attribute(set, "data")?);
    // A set that is resized during a reading loses items from it, so each is read twice.
    let sets = heap.find_keys(&globals, &WEAK_SETS).take(WEAK_SETS.len()).flat_map(|set| [set, set]);
    let references: HashSet<Object> = sets.filter_map(references_in).flatten().collect();
    let eager = heap.find_key(&globals, EAGER_SET).and_then(|set| heap.set_items(set)).unwrap_or_default();
    references
        .into_iter()
        .filter_map(|reference| heap.field(reference, heap.layout.object.weak_referent))
        .chain(eager)
        .collect()
}

/// Returns the nodes of a circular list. A walk breaks off if the node that it has reached is removed.
fn list_nodes(heap: &Heap, head: u64) -> Vec<u64> {
    let mut longest = Vec::new();
    for _ in 0..ATTEMPTS {
        let mut nodes = Vec::new();
        for node in heap.linked_list(heap.memory.word(head, 0), 0).take(MAX_TASKS) {
            if node == head {
                return nodes;
            }
            nodes.push(node);
        }
        if nodes.len() > longest.len() {
            longest = nodes;
        }
    }
    longest
}
