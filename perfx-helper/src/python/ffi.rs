//! The part of Python's C API that every supported version exports.

use core::ffi::{c_char, c_int};

/// A pointer to a Python object, or to one of the interpreter's structures.
pub type Object = *mut u8;
/// A C function that Python calls by the [`FASTCALL`] convention. `own` is the object that it is bound to.
pub type Callback = unsafe extern "C" fn(own: Object, arguments: *const Object, count: isize) -> Object;

// These are flags of a code object, as the `inspect` module documents them.
/// The code is a function's, and not a module's or a class body's.
pub const OPTIMIZED: u32 = 0x1;
pub const GENERATOR: u32 = 0x20;
pub const COROUTINE: u32 = 0x80;
pub const ASYNC_GENERATOR: u32 = 0x200;
pub const RESUMABLE: u32 = GENERATOR | COROUTINE | ASYNC_GENERATOR;

/// `Py_file_input`, which makes Python compile the source as a module.
pub const FILE_INPUT: c_int = 257;
/// `METH_O`: the method takes its one argument in place of an array of arguments.
pub const ONE_ARGUMENT: c_int = 0x8;
/// `METH_FASTCALL`: the method takes an array of arguments, and their number.
pub const FASTCALL: c_int = 0x80;

/// This has the layout of Python's `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
    pub function: Callback,
    pub flags: c_int,
    documentation: usize,
}

// SAFETY: The helper's own methods never change.
unsafe impl Sync for Method {}

impl Method {
    pub const fn new(function: Callback) -> Self {
        Self { name: c"perfx".as_ptr(), function, flags: FASTCALL, documentation: 0 }
    }
}

unsafe extern "C" {
    pub static PyExc_ImportError: Object;
    pub static PyExc_GeneratorExit: Object;
    pub static mut PyGen_Type: u8;
    pub static mut PyAsyncGen_Type: u8;
    pub static mut PyCode_Type: u8;
    pub static mut PyTraceBack_Type: u8;
    pub static mut PyMethodDescr_Type: u8;
    pub static mut _Py_NoneStruct: u8;

    pub fn Py_AtExit(function: unsafe extern "C" fn()) -> c_int;
    pub fn Py_BuildValue(format: *const c_char, ...) -> Object;
    pub fn Py_CompileString(source: *const c_char, file: *const c_char, start: c_int) -> Object;
    pub fn Py_DecRef(object: Object);
    pub fn Py_IncRef(object: Object);
    pub fn Py_IsInitialized() -> c_int;
    pub fn Py_AddPendingCall(function: unsafe extern "C" fn(Object) -> c_int, argument: Object) -> c_int;
    pub fn PyBytes_AsString(bytes: Object) -> *const u8;
    pub fn PyBytes_FromStringAndSize(data: *const u8, length: isize) -> Object;
    pub fn PyBytes_Size(bytes: Object) -> isize;
    pub fn PyCFunction_NewEx(method: *const Method, own: Object, module: Object) -> Object;
    pub fn PyCode_Addr2Line(code: Object, offset: c_int) -> c_int;
    pub fn PyDict_DelItem(dict: Object, key: Object) -> c_int;
    pub fn PyDict_Items(dict: Object) -> Object;
    pub fn PyDict_New() -> Object;
    pub fn PyDict_SetItem(dict: Object, key: Object, value: Object) -> c_int;
    pub fn PyDict_Size(dict: Object) -> isize;
    pub fn PyDict_GetItemString(dict: Object, key: *const c_char) -> Object;
    pub fn PyErr_Clear();
    pub fn PyErr_Occurred() -> Object;
    pub fn PyErr_Fetch(class: *mut Object, value: *mut Object, traceback: *mut Object);
    pub fn PyErr_GivenExceptionMatches(exception: Object, class: Object) -> c_int;
    pub fn PyErr_Restore(class: Object, value: Object, traceback: Object);
    pub fn PyErr_SetString(class: Object, text: *const c_char);
    pub fn _PyEval_EvalFrameDefault(thread: Object, frame: Object, throwing: c_int) -> Object;
    pub fn PyEval_EvalCode(code: Object, globals: Object, locals: Object) -> Object;
    pub fn PyEval_GetBuiltins() -> Object;
    pub fn PyEval_RestoreThread(thread: Object);
    pub fn PyEval_SaveThread() -> Object;
    pub fn PyFrame_GetCode(frame: Object) -> Object;
    pub fn PyImport_GetModuleDict() -> Object;
    pub fn PyInterpreterState_Get() -> Object;
    pub fn PyInterpreterState_Main() -> Object;
    pub fn PyInterpreterState_ThreadHead(interpreter: Object) -> Object;
    pub fn PyList_GetItem(list: Object, index: isize) -> Object;
    pub fn PyList_Size(list: Object) -> isize;
    pub fn PyLong_AsLong(number: Object) -> i64;
    pub fn PyLong_FromVoidPtr(address: Object) -> Object;
    pub fn PyModule_GetDef(module: Object) -> Object;
    pub fn PyObject_CallFunction(function: Object, format: *const c_char, ...) -> Object;
    pub fn PyObject_CallMethod(object: Object, name: *const c_char, format: *const c_char, ...) -> Object;
    pub fn PyObject_GetAttrString(object: Object, name: *const c_char) -> Object;
    pub fn PyObject_Hash(object: Object) -> i64;
    pub fn PyObject_Repr(object: Object) -> Object;
    pub fn PySys_GetObject(name: *const c_char) -> Object;
    pub fn PyThreadState_Get() -> Object;
    pub fn PyTuple_GetItem(tuple: Object, index: isize) -> Object;
    pub fn PyTuple_Size(tuple: Object) -> isize;
    pub fn PyUnicode_FromKindAndData(width: c_int, data: *const u8, characters: isize) -> Object;
    pub fn PyUnicode_AsUTF8AndSize(text: Object, length: *mut isize) -> *const u8;
    pub fn PyWeakref_NewRef(object: Object, callback: Object) -> Object;
}
