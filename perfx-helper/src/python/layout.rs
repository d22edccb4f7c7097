//! Reads fields of the interpreter's structures, at the offsets that perfx has supplied.

use core::ffi::c_int;

use super::ffi::{Object, PyCode_Type, PyInterpreterState_Main, PyThreadState_Get};
use crate::mailbox::settings;

/// Returns a pointer to the field at the byte `offset` in `object`.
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

/// Returns the object that a frame refers to at the byte `offset`, or null.
#[inline]
pub unsafe fn variable(frame: Object, offset: u32) -> Object {
    // From 3.14 a frame's references carry flags in their low bits.
    read::<Object>(frame, offset).map_addr(|address| address & !3)
}

#[inline]
pub unsafe fn code_of(frame: Object) -> Object {
    variable(frame, settings().frame_code)
}

/// Returns the frame that this thread is running, or null if it runs none.
#[inline]
pub unsafe fn current_frame() -> Object {
    let frame = read(PyThreadState_Get(), settings().thread_frame);
    if settings().thread_has_cframe == 0 { frame } else { read(frame, settings().cframe_frame) }
}

/// Returns the number of garbage collections so far, or `u64::MAX` if this version does not keep the counts
/// in the interpreter state.
#[inline]
pub unsafe fn collections() -> u64 {
    if settings().collections[0] == 0 {
        return u64::MAX;
    }
    let interpreter = PyInterpreterState_Main();
    settings().collections.iter().fold(0, |sum, &count| sum.wrapping_add(read(interpreter, count)))
}

/// Returns the byte offset of the instruction with which the body begins. This needs 3.11 or later.
#[inline]
pub unsafe fn first_step(code: Object) -> isize {
    2 * read::<c_int>(code, settings().code_first_step) as isize
}
