//! The offsets of the fields that perfx reads, grouped by the CPython structure that holds them.
//!
//! A number is the byte offset of the field of that name, unless its comment says otherwise.
//! `xtask/src/layout_probe.c` shows the C field behind each one.

use serde::Deserialize;

/// The layout of `_PyRuntimeState`, of which a process has one.
#[derive(Clone, Debug, Deserialize)]
pub struct RuntimeLayout {
    /// Offset of the pointer to the newest interpreter.
    pub interpreters: u32,
    /// Offset of the pointer to the thread state that holds the GIL. From 3.12 it is an offset in the
    /// interpreter's GIL, and before that in the runtime.
    pub gil_holder: u32,
}

/// The layout of `PyInterpreterState`.
#[derive(Clone, Debug, Deserialize)]
pub struct InterpreterLayout {
    pub next: u32,
    /// Offset of the pointer to `sys.modules`.
    pub modules: u32,
    /// Offset of the pointer to the first thread state.
    pub threads: u32,
    /// Offset of the pointer to the interpreter's GIL, from 3.12.
    pub gil: Option<u32>,
    /// Offset of the frame evaluation function (PEP 523), before 3.12.
    pub evaluator: Option<u32>,
}

/// The layout of `_gil_runtime_state`.
#[derive(Clone, Debug, Deserialize)]
pub struct GilLayout {
    /// Offset of the GIL in the runtime, before 3.12. Later, [`InterpreterLayout::gil`] points at it.
    pub in_runtime: Option<u32>,
    /// The structure's size in bytes.
    pub size: u32,
    pub last_holder: u32,
    /// Offset of the `int` that is 1 while a thread holds the GIL.
    pub locked: u32,
}

/// The garbage collector's fields in `PyInterpreterState`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CollectorLayout {
    /// Offset of the flag that is set during a collection.
    pub collecting: u32,
    /// Offset of a pointer to a ring of records for each generation, from 3.15. The counts and indices are
    /// then offsets from that pointer.
    pub records: Option<u32>,
    /// The size of one such record in bytes.
    pub record_size: u32,
    /// This and the next two are the offsets of each generation's count of collections.
    pub young: u32,
    pub middle: u32,
    pub old: u32,
    /// This and the next two are the offsets of each ring's current index, from 3.15.
    pub young_index: u32,
    pub middle_index: u32,
    pub old_index: u32,
}

/// The fields of `PyInterpreterState` that hold other tools' callbacks.
#[derive(Clone, Debug, Deserialize)]
pub struct CallbacksLayout {
    /// Offset of the table of `sys.monitoring` callbacks, which has a row for each tool.
    pub table: u32,
    /// The number of callbacks in a row.
    pub events: u32,
    pub audit_hooks: u32,
}

/// The fields through which another process can have a script run (PEP 768).
#[derive(Clone, Debug, Deserialize)]
pub struct RemoteLayout {
    /// Offset, in the interpreter, of the flag that allows remote scripts.
    pub enabled: u32,
    /// Offset, in the interpreter, of the pointer to the main thread's state.
    pub main_thread: u32,
    /// Offset of `eval_breaker` in the thread state.
    pub breaker: u32,
    /// Offset of `remote_debugger_support` in the thread state.
    pub support: u32,
    /// Offset, in `support`, of the flag that asks for the script to be run.
    pub pending: u32,
    /// Offset, in `support`, of the script's path.
    pub script: u32,
    /// The bit of `eval_breaker` that makes the thread look at the request.
    pub stop_bit: u8,
}

/// The heads of the circular lists that hold the pending asyncio tasks.
#[derive(Clone, Debug, Deserialize)]
pub struct TasksLayout {
    /// Offset, in a thread state, of the list of the tasks that the thread has created.
    pub of_thread: u32,
    /// Offset, in the interpreter, of the list of the tasks whose threads have ended.
    pub of_interpreter: u32,
}

/// The layout of `PyThreadState`.
#[derive(Clone, Debug, Deserialize)]
pub struct ThreadLayout {
    pub next: u32,
    pub interpreter: u32,
    /// Offset of the value that `pthread_self` returns in the thread.
    pub pthread: u32,
    /// Offset of the kernel's id for the thread, from 3.11.
    pub native_id: Option<u32>,
    /// Offset of the pointer to the current frame. On 3.11 and 3.12 it points at a `_PyCFrame` instead.
    pub frame: u32,
    /// Offset of the pointer to the current frame in a `_PyCFrame`.
    pub cframe_frame: Option<u32>,
    /// Offset of the exception that is being raised.
    pub exception: u32,
    /// Offset of `context_ver`, which grows whenever the thread enters or leaves a `contextvars` context.
    pub context_version: u32,
}

/// The layout of `_PyInterpreterFrame`, or `PyFrameObject` before 3.11.
#[derive(Clone, Debug, Deserialize)]
pub struct FrameLayout {
    pub previous: u32,
    pub code: u32,
    /// Offset of the address of the current instruction, or of its index before 3.11.
    pub instruction: u32,
    pub globals: u32,
    pub locals: u32,
    /// Offset of the slots of the local, cell and free variables. The value stack follows them.
    pub variables: u32,
    /// Offset of the pointer just past the top of the value stack, on 3.9 and from 3.14.
    pub stack_pointer: Option<u32>,
    /// Offset of the number of values on the stack, on 3.10 to 3.13. From 3.11 it counts the variables too.
    pub stack_depth: Option<u32>,
}

/// The fields that exist from 3.11, when frames moved to each thread's data stack.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct DataStackLayout {
    /// Offset of `datastack_top` in the thread state.
    pub top: u32,
    /// Offset, in a frame, of the field that says who owns it: a thread, a generator or the interpreter.
    pub owner: u32,
    /// Offset of the local variables in a frame, which is also the size of its fixed part.
    pub locals: u32,
    /// Offset of `stacktop` in a frame, on 3.12 and 3.13.
    pub stack_depth: Option<u32>,
    /// Offset of a frame's function, from 3.13. It identifies the interpreter's own trampoline frames.
    pub trampoline_function: Option<u32>,
    /// The lowest value of `owner` that marks a shim frame, which runs no Python code. From 3.12.
    pub first_shim_owner: Option<u32>,
    pub code_local_count: u32,
    pub code_stack_size: u32,
    /// Offset of a field of a code object that is read whenever a frame of it is copied, on 3.11.
    pub code_read_on_copy: Option<u32>,
    /// Offset, in a code object, of the index of the instruction with which the body begins.
    pub code_first_step: u32,
    /// Offset, in a code object, of the version of `sys.monitoring`'s events that it is instrumented for. From
    /// 3.12.
    pub code_monitoring_version: Option<u32>,
    /// Offset of a frame's function, on 3.11.
    pub function: Option<u32>,
    pub function_version: u32,
    /// Offset of the frame that is embedded in a generator.
    pub generator_frame: u32,
    pub generator_state: u32,
    /// The lowest value of `generator_state` which says that the generator has finished.
    pub finished_state: u32,
}

/// The fields that exist on 3.9 and 3.10, where each frame is an object on the heap.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct HeapFramesLayout {
    /// Offset of `recursion_depth` in the thread state.
    pub recursion_depth: u32,
    /// Offset of `trash_delete_nesting` in the thread state.
    pub trash_nesting: u32,
    /// Offset of the state in a frame.
    pub state: u32,
    /// The value of `state` while the frame runs.
    pub executing: u32,
    /// The number of bytes in one unit of a frame's instruction index.
    pub instruction_scale: u32,
    pub yield_opcode: u32,
    /// Offset of `co_zombieframe`, the frame that a code object keeps for reuse.
    pub code_spare_frame: u32,
    /// This and the next are offsets, in a code object, of tuples of names.
    pub code_cell_variables: u32,
    pub code_free_variables: u32,
    /// Offset, in a frame, of the pointer to the bottom of its value stack.
    pub stack_base: u32,
    /// Offset, in a frame, of the pointer to the generator or coroutine that owns it.
    pub generator: u32,
    /// Offset, in a generator, of the pointer to its frame, which is null once it has finished.
    pub generator_frame: u32,
}

/// The layout of `PyCodeObject`.
#[derive(Clone, Debug, Deserialize)]
pub struct CodeLayout {
    /// Offset of the instructions, or before 3.11 of a pointer to a `bytes` that holds them.
    pub bytecode: u32,
    /// The opcode of `RETURN_VALUE`.
    pub return_opcode: u32,
    pub flags: u32,
    /// This and the next are the offsets of the numbers of arguments, which leave out `*args` and `**kwargs`.
    pub positional_count: u32,
    pub keyword_only_count: u32,
    pub constants: u32,
    pub names: u32,
    /// Offset of the tuple of the variables' names. Before 3.11 it lacks the cell and free variables.
    pub variables: u32,
    pub name: u32,
    /// Offset of `co_qualname`, from 3.11.
    pub qualified_name: Option<u32>,
    pub file: u32,
    /// Offset of the first line's number.
    pub line: u32,
    pub line_table: u32,
    /// Offset of the pointer to the list of per-thread copies of the bytecode, in free-threaded builds.
    pub thread_copies: Option<u32>,
}

/// The layout of `PyFunctionObject`.
#[derive(Clone, Debug, Deserialize)]
pub struct FunctionLayout {
    pub code: u32,
    pub globals: u32,
    pub closure: u32,
    pub defaults: u32,
    pub keyword_defaults: u32,
    pub qualified_name: u32,
}

/// The layout of `PyObject`, and the simple built-in types.
#[derive(Clone, Debug, Deserialize)]
pub struct ObjectLayout {
    pub class: u32,
    /// Offset of the length of a tuple, a list or a `bytes`.
    pub length: u32,
    /// Offset of a tuple's items.
    pub tuple_items: u32,
    /// Offset of the pointer to a list's items.
    pub list_items: u32,
    pub bytes_data: u32,
    /// Offset of the first field after an object's header, such as the content of a cell.
    pub first_field: u32,
    pub weak_referent: u32,
    /// Offset of the number of slots in a set's table, less one.
    pub set_mask: u32,
    pub set_table: u32,
    /// Offset of the word that holds an integer's sign and number of digits, from 3.12.
    pub integer_tag: Option<u32>,
    pub integer_digits: u32,
}

/// The layout of the descriptor of one of `__slots__`, or of a field of a class that is written in C.
#[derive(Clone, Debug, Deserialize)]
pub struct MemberLayout {
    /// Offset, in the descriptor, of the pointer to its `PyMemberDef`.
    pub definition: u32,
    /// Offset, in the definition, of the field's C type.
    pub kind: u32,
    /// Offset, in the definition, of the field's offset in an instance.
    pub offset: u32,
}

/// The layout of `PyTypeObject`.
#[derive(Clone, Debug, Deserialize)]
pub struct ClassLayout {
    pub name: u32,
    pub flags: u32,
    pub basic_size: u32,
    pub dict: u32,
    pub mro: u32,
    pub subclasses: u32,
    pub finalizer: u32,
    pub call: u32,
    pub descriptor_get: u32,
    /// Offset of `tp_dictoffset`, which says where an instance keeps its dictionary.
    pub dict_offset: u32,
    /// Offset of the pointer to the dictionary keys that all instances of a heap type share.
    pub shared_keys: u32,
}

/// Where the interpreter keeps the attributes of an instance that has a "managed" dictionary.
#[derive(Clone, Debug, Deserialize)]
pub struct InstanceLayout {
    /// The class flag that marks such instances.
    pub managed_flag: u64,
    /// The class flag which says that the values come right after the instance, from 3.13.
    pub inline_values_flag: Option<u64>,
    /// Negative offset of the pointer to the dictionary. On 3.12 an odd pointer leads to the values instead.
    pub dict: i64,
    /// Negative offset of the pointer to the values, on 3.11.
    pub values: Option<i64>,
}

/// The layout of `PyDictObject`, and its keys and values objects.
#[derive(Clone, Debug, Deserialize)]
pub struct DictLayout {
    pub keys: u32,
    /// Offset of the pointer to the values, which is null unless the keys are shared.
    pub values: u32,
    /// Offset, in the keys, of the hash index's size: log2 of its bytes from 3.11, and its slots before that.
    pub size: u32,
    /// Offset, in the keys, of the field that says whether the entries have hashes, from 3.11.
    pub kind: Option<u32>,
    /// Offset, in the keys, of the number of entries.
    pub used: u32,
    /// Offset, in the keys, of the hash index. The entries follow it.
    pub indices: u32,
    /// Offset of the items in the values object.
    pub values_items: u32,
}

/// The layout of `PyASCIIObject` and `PyCompactUnicodeObject`.
#[derive(Clone, Debug, Deserialize)]
pub struct StringLayout {
    pub length: u32,
    pub state: u32,
    /// Offset of the characters of an ASCII string.
    pub ascii_data: u32,
    /// Offset of the characters of any other compact string.
    pub compact_data: u32,
    /// This and the next two are positions of bits in `state`.
    pub kind_bit: u32,
    pub compact_bit: u32,
    pub ascii_bit: u32,
}
