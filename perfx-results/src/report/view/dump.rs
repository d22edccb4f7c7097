//! The view of what `perfx dump` finds.

use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};

use super::elements::{Card, Fact, Section, View};
use crate::model::breakdown::{Place, words};
use crate::model::dump::{Dump, Frame, ProcessDump, TaskDump, TaskState, ThreadDump};
use crate::model::origin::library_module;
use crate::text::{count, some_of};

/// A heading names at most this many threads or tasks, and a folded run at most this many packages.
const MAX_NAMES: usize = 3;
const MAX_NAME_CHARACTERS: usize = 32;
/// This many of the innermost frames are shown of a stack that has none of the user's own.
const FRAMES_WITHOUT_OWN_CODE: usize = 5;

pub fn view(dump: &Dump) -> View {
    let mut sections: Vec<Section> = dump.processes.iter().map(process_section).collect();
    let note =
        "Each stack ends with its innermost frame, and > marks your own code. --format json has every frame.";
    sections.push(Section::new("", [Card::untitled(Fact::new("Note", note))]));
    View { kind: "dump".to_owned(), sections, ..View::default() }
}

fn process_section(process: &ProcessDump) -> Section {
    let mut cards = vec![Card::untitled(summary(process)).attached()];

    let mut threads = grouped(&process.threads, |thread| (thread.cause, thread.holds_gil, &thread.stack));
    threads.sort_by_key(|group| !group[0].holds_gil);
    cards.extend(threads.iter().map(|group| stack_card(threads_heading(group), &group[0].stack)));

    let mut tasks = grouped(&process.tasks, |task| (task.state, &task.stack));
    tasks.sort_by_key(|group| group[0].state != TaskState::Running);
    cards.extend(tasks.iter().map(|group| stack_card(tasks_heading(group), &group[0].stack)));

    let mut title = format!(
        "Process {}: Python {}, {}",
        process.pid,
        process.python,
        count(process.threads.len() as u64 + process.unread_threads, "thread")
    );
    let task_count = process.tasks.len() as u64 + process.unread_tasks;
    if task_count > 0 {
        title = format!("{title}, {}", count(task_count, "asyncio task"));
    }
    Section::new(title, cards)
}

/// Says who holds the GIL, and what could not be read.
fn summary(process: &ProcessDump) -> Vec<Fact> {
    // Each subinterpreter can have a GIL of its own.
    let holders: Vec<String> =
        process.threads.iter().filter(|thread| thread.holds_gil).map(thread_name).collect();
    let gil = match (holders.is_empty(), process.unread_threads) {
        (true, 0) => "no thread holds it".to_owned(),
        (true, _) => "none of the threads below holds it".to_owned(),
        (false, _) => format!("held by thread {}", some_of(&holders, MAX_NAMES)),
    };
    let mut facts = vec![Fact::new("GIL", gil)];
    for (unread, noun) in [(process.unread_threads, "thread"), (process.unread_tasks, "task")] {
        if unread > 0 {
            let reason = "whose stack kept changing or is beyond a dump's limits";
            facts.push(Fact::new("Left out", format!("{} {reason}", count(unread, noun))));
        }
    }
    facts
}

/// Groups the items that have equal keys, in the order in which each key first appears.
fn grouped<'a, T, K: Eq + Hash>(items: &'a [T], key_of: impl Fn(&'a T) -> K) -> Vec<Vec<&'a T>> {
    let mut groups: IndexMap<K, Vec<&T>> = IndexMap::new();
    for item in items {
        groups.entry(key_of(item)).or_default().push(item);
    }
    groups.into_values().collect()
}

/// Quotes a name. Of a long one only the end is kept, since a task is often named after its qualified function.
fn quoted(name: &str) -> String {
    match name.char_indices().nth_back(MAX_NAME_CHARACTERS) {
        Some((position, last_cut)) => format!("\"…{}\"", &name[position + last_cut.len_utf8()..]),
        None => format!("\"{name}\""),
    }
}

/// Quotes the first few distinct names.
fn distinct_names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let distinct: IndexSet<&String> = names.collect();
    let shown: Vec<String> = distinct.iter().take(MAX_NAMES).map(|name| quoted(name)).collect();
    let others = if distinct.len() > MAX_NAMES { " and others" } else { "" };
    shown.join(", ") + others
}

fn thread_id(thread: &ThreadDump) -> String {
    thread.id.map_or_else(|| "?".to_owned(), |id| id.to_string())
}

fn thread_name(thread: &ThreadDump) -> String {
    let id = thread_id(thread);
    thread.name.as_deref().map_or_else(|| id.clone(), |name| format!("{id} {}", quoted(name)))
}

fn threads_heading(group: &[&ThreadDump]) -> String {
    let gil = if group[0].holds_gil { ", with the GIL" } else { "" };
    let activity = format!("{}{gil}", words(group[0].cause));
    if let [thread] = group {
        return format!("Thread {}: {activity}", thread_name(thread));
    }
    let ids: Vec<String> = group.iter().map(|thread| thread_id(thread)).collect();
    let names = distinct_names(group.iter().filter_map(|thread| thread.name.as_ref()));
    let separator = if names.is_empty() { "" } else { "; " };
    format!("{} threads: {activity} ({}{separator}{names})", group.len(), some_of(&ids, MAX_NAMES))
}

fn tasks_heading(group: &[&TaskDump]) -> String {
    let threads: Vec<String> = group.iter().filter_map(|task| Some(task.thread?.to_string())).collect();
    let activity = match group[0].state {
        TaskState::Running if threads.is_empty() => "running".to_owned(),
        TaskState::Running => format!("running in thread {}", some_of(&threads, MAX_NAMES)),
        TaskState::Ready => "ready, waiting for the event loop".to_owned(),
        TaskState::Tasks if group.len() > 1 => "waiting for other tasks".to_owned(),
        TaskState::Tasks => format!("waiting for task {}", distinct_names(group[0].awaited_tasks.iter())),
        TaskState::Thread if threads.is_empty() => "waiting for a worker thread".to_owned(),
        TaskState::Thread => format!("waiting for worker thread {}", some_of(&threads, MAX_NAMES)),
        TaskState::Sleep => "sleep".to_owned(),
        TaskState::Lock => "waiting for a lock or a semaphore".to_owned(),
        TaskState::Event => "waiting for an event or a condition".to_owned(),
        TaskState::Queue => "waiting for a queue".to_owned(),
        TaskState::Network => "waiting for a stream or a socket".to_owned(),
        TaskState::Future => "waiting for a future".to_owned(),
    };
    let names = distinct_names(group.iter().filter_map(|task| task.name.as_ref()));
    match group.len() {
        1 => format!("Task {names}: {activity}"),
        tasks => format!("{tasks} tasks: {activity} ({names})"),
    }
}

fn stack_card(heading: String, stack: &[Frame]) -> Card {
    let mut facts = vec![Fact::unlabelled(heading)];
    facts.extend(stack_lines(stack).into_iter().map(|line| Fact::unlabelled(line).indent(2).one_line()));
    Card::untitled(facts)
}

/// Shows the user's frames, the library's function that the last of them called, and the innermost frame.
/// Each run of other frames is folded into one line.
fn stack_lines(stack: &[Frame]) -> Vec<String> {
    if stack.is_empty() {
        return vec!["  (no Python frame)".to_owned()];
    }
    let last_own = stack.iter().rposition(|frame| frame.is_own);
    let is_shown = |depth: usize| match last_own {
        Some(last_own) => stack[depth].is_own || depth == last_own + 1 || depth + 1 == stack.len(),
        None => depth + FRAMES_WITHOUT_OWN_CODE >= stack.len(),
    };
    let mut lines = Vec::new();
    let mut start = 0;
    while start < stack.len() {
        let continues_run = |&depth: &usize| {
            if is_shown(start) { stack[depth] == stack[start] } else { !is_shown(depth) }
        };
        let length = (start..stack.len()).take_while(continues_run).count();
        let run = &stack[start..start + length];
        lines.push(match run {
            [frame] => frame_line(frame),
            _ if is_shown(start) => format!("{} ({length} frames)", frame_line(&run[0])),
            _ => folded_line(run),
        });
        start += length;
    }
    lines
}

fn frame_line(frame: &Frame) -> String {
    let Place { function, file, line } = &frame.place;
    if frame.is_own {
        return format!("> {function}  {file}:{line}");
    }
    match library_module(file) {
        Some(module) => format!("  {module}.{function}  {}", frame.place),
        None => format!("  {function}  {}", frame.place),
    }
}

fn folded_line(run: &[Frame]) -> String {
    let package_of = |frame: &Frame| Some(library_module(&frame.place.file)?.split('.').next()?.to_owned());
    let packages: IndexSet<String> = run.iter().filter_map(package_of).collect();
    let frames = count(run.len() as u64, "library frame");
    if packages.is_empty() {
        return format!("  … {frames}");
    }
    format!("  … {frames} in {}", some_of(&Vec::from_iter(packages), MAX_NAMES))
}
