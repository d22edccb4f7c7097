// An extension module with one function that does nothing. As a `sys.monitoring` callback, that function
// shows what the interpreter itself charges for an event.

#include <Python.h>

static PyObject *do_nothing(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"do_nothing", (PyCFunction)(void (*)(void))do_nothing, METH_FASTCALL}, {0}};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "empty_callback", .m_methods = methods, .m_slots = slots,
};

PyMODINIT_FUNC PyInit_empty_callback(void) {
    return PyModuleDef_Init(&definition);
}
