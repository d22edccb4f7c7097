//! CPython's layouts, as data. `cargo xtask layouts` generates layouts.json from the headers
//! of each release. Numbers are byte offsets unless they say otherwise.

use std::collections::BTreeMap;

use perfx_common::python::Offsets;
use serde::Deserialize;

use super::version::Version;

#[derive(Deserialize)]
struct Row {
    minor: u32,
    free_threaded: bool,
    first_patch: u32,
    layout: Layout,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub runtime: Runtime,
    pub interpreter: Interpreter,
    pub gil: Gil,
    pub collector: Collector,
    pub thread: Thread,
    pub frame: Frame,
    /// 3.12 and later.
    pub callbacks: Option<Callbacks>,
    /// 3.14 and later.
    pub remote: Option<Remote>,
    /// 3.11 and later.
    pub data_stack: Option<DataStack>,
    /// 3.9 and 3.10.
    pub heap_frames: Option<HeapFrames>,
    pub code: Code,
    pub function: Function,
    pub object: Object,
    pub class: Class,
    /// 3.11 and later.
    pub instance: Option<Instance>,
    pub dict: Dict,
    pub string: Text,
    /// There is no GIL, and no plain reference count.
    #[serde(skip)]
    pub is_free_threaded: bool,
    /// What the target's own `_Py_DebugOffsets` must hold, by position. 3.13 and later.
    #[serde(default)]
    pub published: BTreeMap<u32, u64>,
}

impl Layout {
    /// A patch release newer than the table gets the latest row of its own minor version,
    /// which the caller must check against the target.
    pub fn of(version: Version) -> Option<Self> {
        let rows: Vec<Row> = serde_json::from_str(include_str!("layouts.json")).ok()?;
        let fits = |row: &Row| {
            (3, row.minor, row.free_threaded) == (version.major, version.minor, version.is_free_threaded)
                && row.first_patch <= version.patch
        };
        rows.into_iter()
            .rfind(fits)
            .filter(|_| !version.is_prerelease)
            .map(|row| Self { is_free_threaded: row.free_threaded, ..row.layout })
    }

    /// The part that the kernel programs need.
    pub fn offsets(&self) -> Offsets {
        let stack = self.data_stack.clone().unwrap_or_default();
        let heap = self.heap_frames.clone().unwrap_or_default();
        Offsets {
            object_type: self.object.class,
            thread_frame: self.thread.frame,
            thread_has_cframe: self.thread.cframe_frame.is_some().into(),
            cframe_frame: self.thread.cframe_frame.unwrap_or(0),
            thread_stack_top: stack.top,
            thread_exception: self.thread.exception,
            thread_recursion_depth: heap.recursion_depth,
            thread_trash_nesting: heap.trash_nesting,
            frame_previous: self.frame.previous,
            frame_code: self.frame.code,
            frame_instruction: self.frame.instruction,
            frame_function: stack.trampoline_function.unwrap_or(0),
            frame_owner: stack.owner,
            first_shim_owner: stack.first_shim_owner.unwrap_or(0),
            frame_stack_depth: stack.stack_depth.unwrap_or(0),
            frame_locals: stack.locals,
            frame_state: heap.state,
            executing_state: heap.executing,
            instruction_scale: heap.instruction_scale,
            return_opcode: self.code.return_opcode,
            code_stack_size: stack.code_stack_size,
            code_local_count: stack.code_local_count,
            code_spare_frame: heap.code_spare_frame,
            copy_raises_refcount: stack.code_read_on_copy.is_none().into(),
            code_bytecode: self.code.bytecode,
            code_line: self.code.line,
            code_flags: self.code.flags,
            yield_opcode: heap.yield_opcode,
            generator_frame: stack.generator_frame,
            generator_state: stack.generator_state,
            finished_state: stack.finished_state,
            unused: 0,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Runtime {
    pub interpreters: u32,
    /// In the GIL where [`Interpreter::gil`] exists, else in the runtime.
    pub gil_holder: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub next: u32,
    pub modules: u32,
    pub threads: u32,
    pub gil: Option<u32>,
    /// Before 3.12.
    pub evaluator: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Gil {
    /// Unless [`Interpreter::gil`] points at it.
    pub in_runtime: Option<u32>,
    pub size: u32,
    pub last_holder: u32,
}

/// The garbage collector's fields in the interpreter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Collector {
    pub collecting: u32,
    /// 3.15 and later: points at a ring of records for each generation, which hold the rest.
    pub records: Option<u32>,
    pub record_size: u32,
    /// Each generation's count of collections.
    pub young: u32,
    pub middle: u32,
    pub old: u32,
    pub young_index: u32,
    pub middle_index: u32,
    pub old_index: u32,
}

/// Other tools' callbacks, in the interpreter.
#[derive(Clone, Debug, Deserialize)]
pub struct Callbacks {
    /// It has a row for each tool.
    pub table: u32,
    /// The length of a row.
    pub events: u32,
    pub audit_hooks: u32,
}

/// What PEP 768 lets another process write.
#[derive(Clone, Debug, Deserialize)]
pub struct Remote {
    /// In the interpreter.
    pub enabled: u32,
    pub main_thread: u32,
    /// In the thread state.
    pub breaker: u32,
    pub support: u32,
    /// In `support`.
    pub pending: u32,
    pub script: u32,
    /// A value for `breaker`.
    pub stop_bit: u8,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Thread {
    pub next: u32,
    pub interpreter: u32,
    pub pthread: u32,
    pub native_id: Option<u32>,
    pub frame: u32,
    /// Where `frame` leads to a `_PyCFrame`: the frame in that.
    pub cframe_frame: Option<u32>,
    pub exception: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Frame {
    pub previous: u32,
    pub code: u32,
    pub instruction: u32,
    pub globals: u32,
    pub locals: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct DataStack {
    /// In the thread state.
    pub top: u32,
    pub owner: u32,
    pub locals: u32,
    pub stack_depth: Option<u32>,
    pub trampoline_function: Option<u32>,
    /// A value of `owner`.
    pub first_shim_owner: Option<u32>,
    pub code_local_count: u32,
    pub code_stack_size: u32,
    pub code_read_on_copy: Option<u32>,
    /// The index of the instruction with which the body begins.
    pub code_first_step: u32,
    /// 3.11: a frame's function.
    pub function: Option<u32>,
    pub function_version: u32,
    pub generator_frame: u32,
    pub generator_state: u32,
    /// The first value of `generator_state` that says it has finished.
    pub finished_state: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct HeapFrames {
    /// In the thread state.
    pub recursion_depth: u32,
    /// In the thread state.
    pub trash_nesting: u32,
    pub state: u32,
    /// A value of `state`.
    pub executing: u32,
    pub instruction_scale: u32,
    pub yield_opcode: u32,
    pub code_spare_frame: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Code {
    /// The instructions themselves, or before 3.11 a pointer to a `bytes`.
    pub bytecode: u32,
    pub return_opcode: u32,
    pub flags: u32,
    pub constants: u32,
    pub names: u32,
    pub name: u32,
    /// 3.11 and later.
    pub qualified_name: Option<u32>,
    pub file: u32,
    pub line: u32,
    pub line_table: u32,
    /// Free-threaded builds: the copies of the instructions that the threads run.
    pub thread_copies: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Function {
    pub code: u32,
    pub globals: u32,
    pub closure: u32,
    pub defaults: u32,
    pub keyword_defaults: u32,
    pub qualified_name: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    pub class: u32,
    pub length: u32,
    pub tuple_items: u32,
    /// A pointer to them.
    pub list_items: u32,
    pub bytes_data: u32,
    pub first_field: u32,
    pub weak_referent: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Class {
    pub name: u32,
    pub flags: u32,
    pub basic_size: u32,
    pub dict: u32,
    pub mro: u32,
    pub subclasses: u32,
    pub finalizer: u32,
    pub call: u32,
    pub descriptor_get: u32,
    pub dict_offset: u32,
    pub shared_keys: u32,
}

/// Attributes that the interpreter keeps around an instance, not in it.
#[derive(Clone, Debug, Deserialize)]
pub struct Instance {
    pub managed_flag: u64,
    /// 3.13 and later: the class flag for values that follow the instance.
    pub inline_values_flag: Option<u64>,
    /// On 3.12 an odd pointer here leads to the values instead.
    pub dict: i64,
    /// 3.11.
    pub values: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Dict {
    pub keys: u32,
    pub values: u32,
    /// In the keys: log2 of the index's bytes where `kind` exists, else its slots.
    pub size: u32,
    pub kind: Option<u32>,
    pub used: u32,
    pub indices: u32,
    pub values_items: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Text {
    pub length: u32,
    pub state: u32,
    pub ascii_data: u32,
    pub compact_data: u32,
    pub kind_bit: u32,
    pub compact_bit: u32,
    pub ascii_bit: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(minor: u32, patch: u32, is_prerelease: bool) -> Option<Layout> {
        Layout::of(Version { major: 3, minor, patch, is_prerelease, is_free_threaded: false })
    }

    #[test]
    fn each_version_keeps_its_frames_in_one_way() {
        for minor in 9..=15 {
            let layout = layout(minor, 1, false).unwrap();
            assert_eq!(
                (layout.heap_frames.is_some(), layout.data_stack.is_some()),
                (minor < 11, minor >= 11)
            );
            assert_eq!(layout.published.is_empty(), minor < 13);
        }
    }

    #[test]
    fn the_watch_rule_can_read_each_structure_at_once() {
        let rows: Vec<Row> = serde_json::from_str(include_str!("layouts.json")).unwrap();
        for row in rows.iter().filter(|row| row.layout.data_stack.is_some()) {
            assert!(perfx_common::watch::data_stack::fits(&row.layout.offsets()), "3.{}", row.minor);
        }
    }

    #[test]
    fn a_patch_release_can_move_an_offset() {
        let modules = |patch| layout(14, patch, false).unwrap().interpreter.modules;
        assert_ne!(modules(4), modules(5));
    }

    #[test]
    fn unknown_versions_get_no_layout() {
        assert!(
            [layout(8, 18, false), layout(16, 0, false), layout(15, 0, true)].iter().all(Option::is_none)
        );
    }
}
