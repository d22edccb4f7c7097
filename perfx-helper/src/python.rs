//! The part of Python's C API that the helper uses, and reads of its structures.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;

use crate::dialogue::{MAILBOX, load, settings, store};
use crate::protocol::{action, status};

pub type Object = *mut u8;
pub type Callback = unsafe extern "C" fn(own: Object, arguments: *const Object, count: isize) -> Object;

/// Code flags, as the `inspect` module documents them.
pub const OPTIMIZED: u32 = 0x1;
pub const GENERATOR: u32 = 0x20;
pub const COROUTINE: u32 = 0x80;
pub const ASYNC_GENERATOR: u32 = 0x200;
pub const RESUMABLE: u32 = GENERATOR | COROUTINE | ASYNC_GENERATOR;

/// How a [`Method`] takes its arguments: `METH_O` and `METH_FASTCALL`.
pub const ONE_ARGUMENT: c_int = 0x8;
pub const FASTCALL: c_int = 0x80;

// Every supported version exports all of these.
unsafe extern "C" {
    pub static PyExc_ImportError: Object;
    pub static PyExc_GeneratorExit: Object;
    pub static mut PyGen_Type: u8;
    pub static mut PyAsyncGen_Type: u8;
    static mut PyCode_Type: u8;
    static mut _Py_NoneStruct: u8;

    pub fn Py_AtExit(function: unsafe extern "C" fn()) -> c_int;
    pub fn Py_BuildValue(format: *const c_char, ...) -> Object;
    pub fn Py_CompileString(source: *const c_char, file: *const c_char, start: c_int) -> Object;
    pub fn Py_DecRef(object: Object);
    pub fn Py_IncRef(object: Object);
    pub fn Py_IsInitialized() -> c_int;
    fn Py_AddPendingCall(function: unsafe extern "C" fn(Object) -> c_int, argument: Object) -> c_int;
    pub fn PyBytes_AsString(bytes: Object) -> *const u8;
    pub fn PyBytes_FromStringAndSize(data: *const u8, length: isize) -> Object;
    pub fn PyBytes_Size(bytes: Object) -> isize;
    fn PyCFunction_NewEx(method: *const Method, own: Object, module: Object) -> Object;
    pub fn PyDict_DelItem(dict: Object, key: Object) -> c_int;
    pub fn PyDict_Items(dict: Object) -> Object;
    pub fn PyDict_New() -> Object;
    pub fn PyDict_SetItem(dict: Object, key: Object, value: Object) -> c_int;
    pub fn PyDict_Size(dict: Object) -> isize;
    pub fn PyDict_GetItemString(dict: Object, key: *const c_char) -> Object;
    pub fn PyErr_Clear();
    pub fn PyErr_Occurred() -> Object;
    fn PyErr_Fetch(class: *mut Object, value: *mut Object, traceback: *mut Object);
    pub fn PyErr_GivenExceptionMatches(exception: Object, class: Object) -> c_int;
    fn PyErr_Restore(class: Object, value: Object, traceback: Object);
    pub fn PyErr_SetString(class: Object, text: *const c_char);
    pub fn PyEval_EvalCode(code: Object, globals: Object, locals: Object) -> Object;
    pub fn PyEval_GetBuiltins() -> Object;
    pub fn PyEval_RestoreThread(thread: Object);
    pub fn PyEval_SaveThread() -> Object;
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
    fn PyObject_Repr(object: Object) -> Object;
    pub fn PySys_GetObject(name: *const c_char) -> Object;
    pub fn PyThreadState_Get() -> Object;
    pub fn PyTuple_GetItem(tuple: Object, index: isize) -> Object;
    pub fn PyTuple_Size(tuple: Object) -> isize;
    fn PyUnicode_AsUTF8AndSize(text: Object, length: *mut isize) -> *const u8;
    pub fn PyWeakref_NewRef(object: Object, callback: Object) -> Object;
}

/// A static that the GIL, or the turn, guards.
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: see above.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub unsafe fn get(&self) -> T {
        *self.0.get()
    }

    pub unsafe fn set(&self, value: T) {
        *self.0.get() = value;
    }

    pub unsafe fn replace(&self, value: T) -> T {
        self.0.get().replace(value)
    }
}

/// A strong reference.
pub struct Owned(pub Object);

impl Owned {
    /// Takes over what an API function returned. `None`: it has set an exception.
    pub fn new(object: Object) -> Option<Self> {
        (!object.is_null()).then(|| Self(object))
    }

    pub fn leak(self) -> Object {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and no `Owned` outlives its thread's attachment.
        unsafe { Py_DecRef(self.0) }
    }
}

/// Calls a method, with arguments in the notation of `Py_BuildValue`.
macro_rules! call {
    ($object:expr, $name:expr, $format:expr $(, $argument:expr)*) => {
        $crate::python::Owned::new($crate::python::PyObject_CallMethod(
            $object, $name.as_ptr(), $format.as_ptr() $(, $argument)*
        ))
    };
}
pub(crate) use call;

pub unsafe fn attribute(object: Object, name: &CStr) -> Option<Owned> {
    Owned::new(PyObject_GetAttrString(object, name.as_ptr()))
}

pub fn none() -> Object {
    &raw mut _Py_NoneStruct
}

pub unsafe fn new_reference(object: Object) -> Object {
    Py_IncRef(object);
    object
}

/// Python's `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
    pub function: Callback,
    pub flags: c_int,
    documentation: usize,
}

// SAFETY: it never changes.
unsafe impl Sync for Method {}

impl Method {
    pub const fn new(function: Callback) -> Self {
        Self { name: c"perfx".as_ptr(), function, flags: FASTCALL, documentation: 0 }
    }

    pub unsafe fn bind(&'static self, own: Object) -> Option<Owned> {
        Owned::new(PyCFunction_NewEx(self, own, null_mut()))
    }
}

/// Keeps the program's exception out of the helper's way, and drops any that the helper causes.
pub struct PendingError([Object; 3]);

impl PendingError {
    pub unsafe fn set_aside() -> Self {
        let [mut class, mut value, mut traceback] = [null_mut(); 3];
        PyErr_Fetch(&raw mut class, &raw mut value, &raw mut traceback);
        Self([class, value, traceback])
    }
}

impl Drop for PendingError {
    fn drop(&mut self) {
        // SAFETY: these are the references that `set_aside` took, on this thread.
        unsafe { PyErr_Restore(self.0[0], self.0[1], self.0[2]) }
    }
}

/// Runs Python code of the helper's own. A signal's handler can run inside it and raise, so a
/// failure that does not repeat was meant for the program, which gets it at its next step.
pub unsafe fn shielded(run: impl Fn() -> Option<Owned>) -> Option<Owned> {
    static DEFERRED: Shared<[Object; 3]> = Shared::new([null_mut(); 3]);
    unsafe extern "C" fn raise(_: Object) -> c_int {
        let deferred = DEFERRED.replace([null_mut(); 3]);
        drop(PendingError(deferred));
        -c_int::from(!deferred[0].is_null())
    }
    run().or_else(|| {
        let first = PendingError::set_aside();
        let result = run()?;
        DEFERRED.set(core::mem::ManuallyDrop::new(first).0);
        Py_AddPendingCall(raise, null_mut());
        Some(result)
    })
}

/// Empty for anything but a string that is valid Unicode. No exception may be pending.
pub unsafe fn text<'a>(object: Object) -> &'a [u8] {
    let mut length = 0;
    let data =
        if object.is_null() { core::ptr::null() } else { PyUnicode_AsUTF8AndSize(object, &raw mut length) };
    if data.is_null() {
        PyErr_Clear();
        return &[];
    }
    core::slice::from_raw_parts(data, length.cast_unsigned())
}

pub unsafe fn module_name<'a>(globals: Object) -> &'a [u8] {
    text(PyDict_GetItemString(globals, c"__name__".as_ptr()))
}

pub unsafe fn set_status(status: u32, about: Object) {
    if let Some(shown) = Owned::new(PyObject_Repr(about)) {
        let bytes = text(shown.0).iter().copied().chain(core::iter::repeat(0));
        let message = &raw mut MAILBOX.report.message;
        (*message).iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }
    PyErr_Clear();
    store(&raw mut MAILBOX.report.status, status);
}

/// Hands the pending exception to perfx, unless that has been told of a cause already.
pub unsafe fn report_failure() {
    let failure = PendingError::set_aside();
    if load(&raw mut MAILBOX.report.status) == status::FINE {
        set_status(status::FAILED, failure.0[1]);
    }
    drop(failure);
    PyErr_Clear();
}

#[inline]
pub unsafe fn field<T>(object: Object, offset: u32) -> *mut T {
    object.add(offset as usize).cast()
}

#[inline]
pub unsafe fn read<T>(object: Object, offset: u32) -> T {
    field::<T>(object, offset).read()
}

#[inline]
pub unsafe fn is_code(object: Object) -> bool {
    read::<Object>(object, settings().object_class) == &raw mut PyCode_Type
}

#[inline]
pub unsafe fn code_flags(code: Object) -> u32 {
    read(code, settings().code_flags)
}

#[inline]
pub unsafe fn code_of(frame: Object) -> Object {
    // From 3.14 a frame's references carry flags in their low bits.
    read::<Object>(frame, settings().frame_code).map_addr(|address| address & !3)
}

#[inline]
pub unsafe fn current_frame() -> Object {
    let frame = read(PyThreadState_Get(), settings().thread_frame);
    if settings().thread_has_cframe == 0 { frame } else { read(frame, settings().cframe_frame) }
}

#[inline]
pub unsafe fn collections() -> u64 {
    if settings().collections[0] == 0 {
        return u64::MAX;
    }
    let interpreter = PyInterpreterState_Main();
    settings().collections.iter().fold(0, |sum, &count| sum.wrapping_add(read(interpreter, count)))
}

/// 3.11 and later: the byte offset of the instruction with which the body begins.
#[inline]
pub unsafe fn first_step(code: Object) -> isize {
    2 * read::<c_int>(code, settings().code_first_step) as isize
}

/// Whether code that gives up its thread with `value` is awaiting or yielding.
pub unsafe fn suspension(code: Object, value: Object) -> u64 {
    let is_yielded = || {
        let class = read(value, settings().object_class);
        CStr::from_ptr(read(class, settings().class_name)) == c"async_generator_wrapped_value"
    };
    let flags = code_flags(code);
    if flags & GENERATOR != 0 || flags & ASYNC_GENERATOR != 0 && is_yielded() {
        action::YIELD
    } else {
        action::AWAIT
    }
}

/// Closing a generator early is how a loop over it ends, and no error.
pub unsafe fn is_error(code: Object, exception: Object) -> bool {
    code_flags(code) & (GENERATOR | ASYNC_GENERATOR) == 0
        || PyErr_GivenExceptionMatches(exception, PyExc_GeneratorExit) == 0
}
