/* Prints one interpreter's layout, compiled against that interpreter's own headers.
 * Each line is "group.field value". perfx-user/src/cpython/layout/structs.rs says what they mean. */
#define Py_BUILD_CORE 1
#define NDEBUG 1
#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>
#include <stdio.h>
#include <structmember.h>

#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"

#define MINOR PY_MINOR_VERSION
#if MINOR >= 11
#include "internal/pycore_dict.h"
#include "internal/pycore_frame.h"
#include "internal/pycore_object.h"
#endif
#if MINOR >= 14
#include "internal/pycore_ceval.h"
#include "internal/pycore_interpframe.h"
#endif

#define VALUE(name, value) printf(name " %ld\n", (long)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))

/* From 3.13 the target publishes some offsets itself. This records where, so that perfx can compare them. */
#if MINOR >= 13
#define CHECKED(name, type, member, published) \
    FIELD(name, type, member);                 \
    printf("published.%zu %zu\n", offsetof(_Py_DebugOffsets, published), offsetof(type, member))
#else
#define CHECKED(name, type, member, published) FIELD(name, type, member)
#endif

static void interpreters(void) {
    CHECKED("runtime.interpreters", _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
    CHECKED("interpreter.next", PyInterpreterState, next, interpreter_state.next);
#if MINOR >= 12
    CHECKED("interpreter.modules", PyInterpreterState, imports.modules, interpreter_state.imports_modules);
    CHECKED("interpreter.gil", PyInterpreterState, ceval.gil, interpreter_state.ceval_gil);
    FIELD("runtime.gil_holder", struct _gil_runtime_state, last_holder);
#else
    FIELD("interpreter.modules", PyInterpreterState, modules);
    FIELD("interpreter.evaluator", PyInterpreterState, eval_frame);
    FIELD("runtime.gil_holder", _PyRuntimeState, gilstate.tstate_current);
#endif
#if MINOR >= 11
    CHECKED("interpreter.threads", PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
    FIELD("interpreter.threads", PyInterpreterState, tstate_head);
#endif
}

static void gil(void) {
#if MINOR < 12
    FIELD("gil.in_runtime", _PyRuntimeState, ceval.gil);
#endif
    VALUE("gil.size", sizeof(struct _gil_runtime_state));
    FIELD("gil.last_holder", struct _gil_runtime_state, last_holder);
    FIELD("gil.locked", struct _gil_runtime_state, locked);
}

#if MINOR >= 15
#define GENERATION(name, buffer)                                            \
    FIELD("collector." name, struct gc_stats, buffer.items[0].collections); \
    FIELD("collector." name "_index", struct gc_stats, buffer.index)
#else
#define GENERATION(name, index) FIELD("collector." name, PyInterpreterState, gc.generation_stats[index].collections)
#endif

static void collector(void) {
    FIELD("collector.collecting", PyInterpreterState, gc.collecting);
#if MINOR >= 15
    FIELD("collector.records", PyInterpreterState, gc.generation_stats);
    VALUE("collector.record_size", sizeof(struct gc_generation_stats));
    GENERATION("young", young);
    GENERATION("middle", old[0]);
    GENERATION("old", old[1]);
#else
    GENERATION("young", 0);
    GENERATION("middle", 1);
    GENERATION("old", 2);
#endif
}

static void callbacks(void) {
#if MINOR >= 12
    _Static_assert(PY_MONITORING_TOOL_IDS == 8, "perfx reads so many rows");
    FIELD("callbacks.table", PyInterpreterState, monitoring_callables);
    VALUE("callbacks.events", _PY_MONITORING_EVENTS);
    FIELD("callbacks.audit_hooks", PyInterpreterState, audit_hooks);
#endif
}

#if MINOR >= 14
static void remote(void) {
    _Static_assert(_PY_EVAL_PLEASE_STOP_BIT < 0x100, "perfx writes one byte");
    VALUE("remote.stop_bit", _PY_EVAL_PLEASE_STOP_BIT);
    CHECKED("remote.enabled", PyInterpreterState, config.remote_debug, debugger_support.remote_debugging_enabled);
    CHECKED("remote.main_thread", PyInterpreterState, threads.main, interpreter_state.threads_main);
    CHECKED("remote.breaker", PyThreadState, eval_breaker, debugger_support.eval_breaker);
    CHECKED("remote.support", PyThreadState, remote_debugger_support, debugger_support.remote_debugger_support);
    CHECKED("remote.pending", _PyRemoteDebuggerSupport, debugger_pending_call, debugger_support.debugger_pending_call);
    CHECKED("remote.script", _PyRemoteDebuggerSupport, debugger_script_path, debugger_support.debugger_script_path);
}
#else
static void remote(void) {}
#endif

static void tasks(void) {
#if MINOR >= 14
    _Static_assert(offsetof(struct llist_node, next) == 0, "the task reader assumes this");
    FIELD("tasks.of_thread", _PyThreadStateImpl, asyncio_tasks_head);
    FIELD("tasks.of_interpreter", PyInterpreterState, asyncio_tasks_head);
#endif
}

static void threads(void) {
    CHECKED("thread.next", PyThreadState, next, thread_state.next);
    CHECKED("thread.interpreter", PyThreadState, interp, thread_state.interp);
    CHECKED("thread.pthread", PyThreadState, thread_id, thread_state.thread_id);
    FIELD("thread.context_version", PyThreadState, context_ver);
#if MINOR >= 13
    CHECKED("thread.frame", PyThreadState, current_frame, thread_state.current_frame);
    /* The offset of the data stack's top is not published, so that of the field beside it is checked. */
    printf("published.%zu %zu\n", offsetof(_Py_DebugOffsets, thread_state.datastack_chunk),
           offsetof(PyThreadState, datastack_chunk));
#elif MINOR >= 11
    FIELD("thread.frame", PyThreadState, cframe);
    FIELD("thread.cframe_frame", _PyCFrame, current_frame);
#else
    FIELD("thread.frame", PyThreadState, frame);
#endif
#if MINOR >= 12
    FIELD("thread.exception", PyThreadState, current_exception);
#else
    FIELD("thread.exception", PyThreadState, curexc_type);
#endif
#if MINOR >= 11
    CHECKED("thread.native_id", PyThreadState, native_thread_id, thread_state.native_thread_id);
#endif
}

#if MINOR >= 11
static void frames(void) {
    _Static_assert(FRAME_OWNED_BY_THREAD == 0, "the watch rule assumes this");
    _Static_assert(8 * FRAME_SPECIALS_SIZE == offsetof(_PyInterpreterFrame, localsplus),
                   "frame sizes are computed from this");
    CHECKED("frame.previous", _PyInterpreterFrame, previous, interpreter_frame.previous);
    CHECKED("data_stack.owner", _PyInterpreterFrame, owner, interpreter_frame.owner);
    CHECKED("data_stack.locals", _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
    FIELD("frame.variables", _PyInterpreterFrame, localsplus);
    FIELD("code.variables", PyCodeObject, co_localsplusnames);
#if MINOR >= 14
    FIELD("frame.stack_pointer", _PyInterpreterFrame, stackpointer);
#else
    FIELD("frame.stack_depth", _PyInterpreterFrame, stacktop);
#endif
    FIELD("data_stack.top", PyThreadState, datastack_top);
    FIELD("data_stack.code_local_count", PyCodeObject, co_nlocalsplus);
    FIELD("data_stack.code_stack_size", PyCodeObject, co_stacksize);
    CHECKED("code.bytecode", PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
    FIELD("frame.globals", _PyInterpreterFrame, f_globals);
    FIELD("frame.locals", _PyInterpreterFrame, f_locals);
    FIELD("data_stack.code_first_step", PyCodeObject, _co_firsttraceable);
    FIELD("data_stack.function_version", PyFunctionObject, func_version);
    FIELD("data_stack.generator_frame", PyGenObject, gi_iframe);
    FIELD("data_stack.generator_state", PyGenObject, gi_frame_state);
    VALUE("data_stack.finished_state", FRAME_EXECUTING + 1);
#if MINOR >= 13
    CHECKED("frame.code", _PyInterpreterFrame, f_executable, interpreter_frame.executable);
    CHECKED("frame.instruction", _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
    FIELD("data_stack.trampoline_function", _PyInterpreterFrame, f_funcobj);
#else
    FIELD("frame.code", _PyInterpreterFrame, f_code);
    FIELD("frame.instruction", _PyInterpreterFrame, prev_instr);
#endif
#if MINOR >= 12
    FIELD("data_stack.code_monitoring_version", PyCodeObject, _co_instrumentation_version);
#endif
#if MINOR >= 14
    VALUE("data_stack.first_shim_owner", FRAME_OWNED_BY_INTERPRETER);
#elif MINOR >= 12
    VALUE("data_stack.first_shim_owner", FRAME_OWNED_BY_CSTACK);
    FIELD("data_stack.stack_depth", _PyInterpreterFrame, stacktop);
#else
    FIELD("data_stack.function", _PyInterpreterFrame, f_func);
    FIELD("data_stack.code_read_on_copy", PyCodeObject, _co_firsttraceable);
#endif
}
#else
static void frames(void) {
    FIELD("frame.previous", PyFrameObject, f_back);
    FIELD("frame.code", PyFrameObject, f_code);
    FIELD("frame.instruction", PyFrameObject, f_lasti);
    FIELD("code.bytecode", PyCodeObject, co_code);
    FIELD("heap_frames.recursion_depth", PyThreadState, recursion_depth);
    FIELD("heap_frames.trash_nesting", PyThreadState, trash_delete_nesting);
    FIELD("heap_frames.code_spare_frame", PyCodeObject, co_zombieframe);
    FIELD("frame.globals", PyFrameObject, f_globals);
    FIELD("frame.locals", PyFrameObject, f_locals);
    VALUE("heap_frames.yield_opcode", YIELD_VALUE);
    FIELD("frame.variables", PyFrameObject, f_localsplus);
    FIELD("code.variables", PyCodeObject, co_varnames);
    FIELD("heap_frames.code_cell_variables", PyCodeObject, co_cellvars);
    FIELD("heap_frames.code_free_variables", PyCodeObject, co_freevars);
    FIELD("heap_frames.stack_base", PyFrameObject, f_valuestack);
    FIELD("heap_frames.generator", PyFrameObject, f_gen);
    FIELD("heap_frames.generator_frame", PyGenObject, gi_frame);
#if MINOR == 10
    FIELD("frame.stack_depth", PyFrameObject, f_stackdepth);
    FIELD("heap_frames.state", PyFrameObject, f_state);
    VALUE("heap_frames.executing", FRAME_EXECUTING);
    VALUE("heap_frames.instruction_scale", sizeof(_Py_CODEUNIT));
#else
    FIELD("frame.stack_pointer", PyFrameObject, f_stacktop);
    FIELD("heap_frames.state", PyFrameObject, f_executing);
    VALUE("heap_frames.executing", 1);
    VALUE("heap_frames.instruction_scale", 1);
#endif
}
#endif

static void functions(void) {
    VALUE("code.return_opcode", RETURN_VALUE);
    FIELD("code.flags", PyCodeObject, co_flags);
    FIELD("code.positional_count", PyCodeObject, co_argcount);
    FIELD("code.keyword_only_count", PyCodeObject, co_kwonlyargcount);
    FIELD("code.constants", PyCodeObject, co_consts);
    FIELD("code.names", PyCodeObject, co_names);
    CHECKED("code.name", PyCodeObject, co_name, code_object.name);
    CHECKED("code.file", PyCodeObject, co_filename, code_object.filename);
    CHECKED("code.line", PyCodeObject, co_firstlineno, code_object.firstlineno);
#if MINOR >= 10
    CHECKED("code.line_table", PyCodeObject, co_linetable, code_object.linetable);
#else
    FIELD("code.line_table", PyCodeObject, co_lnotab);
#endif
#if MINOR >= 11
    CHECKED("code.qualified_name", PyCodeObject, co_qualname, code_object.qualname);
#endif
#ifdef Py_GIL_DISABLED
    FIELD("code.thread_copies", PyCodeObject, co_tlbc);
#endif
    FIELD("function.code", PyFunctionObject, func_code);
    FIELD("function.globals", PyFunctionObject, func_globals);
    FIELD("function.closure", PyFunctionObject, func_closure);
    FIELD("function.defaults", PyFunctionObject, func_defaults);
    FIELD("function.keyword_defaults", PyFunctionObject, func_kwdefaults);
    FIELD("function.qualified_name", PyFunctionObject, func_qualname);
}

static void objects(void) {
    CHECKED("object.class", PyObject, ob_type, pyobject.ob_type);
    CHECKED("object.length", PyVarObject, ob_size, tuple_object.ob_size);
    CHECKED("object.tuple_items", PyTupleObject, ob_item, tuple_object.ob_item);
    FIELD("object.list_items", PyListObject, ob_item);
    CHECKED("object.bytes_data", PyBytesObject, ob_sval, bytes_object.ob_sval);
    FIELD("object.first_field", PyCellObject, ob_ref);
    FIELD("object.weak_referent", PyWeakReference, wr_object);
    FIELD("object.set_mask", PySetObject, mask);
    FIELD("object.set_table", PySetObject, table);
    _Static_assert(sizeof(setentry) == 16 && offsetof(setentry, key) == 0, "the set reader assumes this");
#if MINOR >= 12
    FIELD("object.integer_tag", PyLongObject, long_value.lv_tag);
    FIELD("object.integer_digits", PyLongObject, long_value.ob_digit);
#else
    FIELD("object.integer_digits", PyLongObject, ob_digit);
#endif
    _Static_assert(PyLong_SHIFT == 30, "the integer reader assumes this");
    FIELD("member.definition", PyMemberDescrObject, d_member);
    FIELD("member.kind", PyMemberDef, type);
    FIELD("member.offset", PyMemberDef, offset);
    CHECKED("class.name", PyTypeObject, tp_name, type_object.tp_name);
    CHECKED("class.flags", PyTypeObject, tp_flags, type_object.tp_flags);
    FIELD("class.basic_size", PyTypeObject, tp_basicsize);
    FIELD("class.dict", PyTypeObject, tp_dict);
    FIELD("class.mro", PyTypeObject, tp_mro);
    FIELD("class.subclasses", PyTypeObject, tp_subclasses);
    FIELD("class.finalizer", PyTypeObject, tp_finalize);
    FIELD("class.call", PyTypeObject, tp_call);
    FIELD("class.descriptor_get", PyTypeObject, tp_descr_get);
    FIELD("class.dict_offset", PyTypeObject, tp_dictoffset);
    FIELD("class.shared_keys", PyHeapTypeObject, ht_cached_keys);
#if MINOR >= 11
    VALUE("instance.managed_flag", Py_TPFLAGS_MANAGED_DICT);
#endif
#if MINOR >= 13
    VALUE("instance.inline_values_flag", Py_TPFLAGS_INLINE_VALUES);
    VALUE("instance.dict", MANAGED_DICT_OFFSET);
#elif MINOR == 12
    VALUE("instance.dict", -3 * (long)sizeof(PyObject *));
#elif MINOR == 11
    VALUE("instance.dict", MANAGED_DICT_OFFSET);
    VALUE("instance.values", -4 * (long)sizeof(PyObject *));
#endif
}

static void dicts(void) {
    CHECKED("dict.keys", PyDictObject, ma_keys, dict_object.ma_keys);
    CHECKED("dict.values", PyDictObject, ma_values, dict_object.ma_values);
#if MINOR >= 11
    _Static_assert(DICT_KEYS_GENERAL == 0, "the dict reader assumes this");
    FIELD("dict.size", PyDictKeysObject, dk_log2_index_bytes);
    FIELD("dict.kind", PyDictKeysObject, dk_kind);
    FIELD("dict.used", PyDictKeysObject, dk_nentries);
    FIELD("dict.indices", PyDictKeysObject, dk_indices);
    FIELD("dict.values_items", PyDictValues, values);
#else
    /* The keys' header is not installed before 3.11. It is five words: reference count,
     * size, look-up function, free entries, used entries. */
    VALUE("dict.size", 8);
    VALUE("dict.used", 32);
    VALUE("dict.indices", 40);
    VALUE("dict.values_items", 0);
#endif
}

#define STATE_BIT(name, member)                     \
    do {                                            \
        PyASCIIObject text = {0};                   \
        unsigned bits;                              \
        text.state.member = 1;                      \
        memcpy(&bits, &text.state, sizeof bits);    \
        VALUE(name, __builtin_ctz(bits));           \
    } while (0)

static void strings(void) {
    CHECKED("string.length", PyASCIIObject, length, unicode_object.length);
    CHECKED("string.state", PyASCIIObject, state, unicode_object.state);
    VALUE("string.ascii_data", sizeof(PyASCIIObject));
    VALUE("string.compact_data", sizeof(PyCompactUnicodeObject));
    STATE_BIT("string.kind_bit", kind);
    STATE_BIT("string.compact_bit", compact);
    STATE_BIT("string.ascii_bit", ascii);
}

int main(void) {
    interpreters();
    gil();
    collector();
    callbacks();
    remote();
    tasks();
    threads();
    frames();
    functions();
    objects();
    dicts();
    strings();
    return 0;
}
