"""Loads perfx's helper, which a running perfx has asked for. Any Python can run this."""

import sys

HELPER = "@HELPER@"

if sys.version_info >= (3, 9) and sys.implementation.name == "cpython":  # noqa: UP036
    import _imp
    import _thread

    # That class is `types.SimpleNamespace`, which this way needs no import.
    spec = type(sys.implementation)(name="perfx_helper", origin=HELPER)  # type: ignore[call-arg]
    try:
        # A subinterpreter would print the ImportError.
        if getattr(_thread, "_is_main_interpreter", lambda: True)():
            _imp.create_dynamic(spec)  # type: ignore[arg-type]
    except ImportError:
        # It always ends in one, since it is no module.
        pass

if __name__ == "sitecustomize":
    # Step out of the way of the real one. If there is none, `site` expects the ImportError.
    sys.path[:] = [folder for folder in sys.path if folder != __file__.rpartition("/")[0]]
    # Python 2 clears the globals of a module that nothing refers to.
    this = sys.modules.pop(__name__)
    __import__(__name__)
