"""Loads perfx's helper into this process, at the request of a running perfx.

Any Python may come to run this file, even Python 2, so it must do no harm where it cannot work.
"""

import sys

HELPER = "@HELPER@"

if sys.version_info >= (3, 9) and sys.implementation.name == "cpython":  # noqa: UP036
    import _imp
    import _thread

    # This class is `types.SimpleNamespace`, obtained without an import.
    spec = type(sys.implementation)(name="perfx_helper", origin=HELPER)  # type: ignore[call-arg]
    try:
        # A subinterpreter is skipped, because it would print the ImportError.
        if getattr(_thread, "_is_main_interpreter", lambda: True)():
            _imp.create_dynamic(spec)  # type: ignore[arg-type]
    except ImportError:
        # The helper always raises this, so that it leaves no module behind.
        pass

if __name__ == "sitecustomize":
    # Import the real sitecustomize, which this file hides. If none exists, `site` drops the error.
    sys.path[:] = [folder for folder in sys.path if folder != __file__.rpartition("/")[0]]
    # `this` keeps the module alive, because Python 2 clears the globals of a freed module.
    this = sys.modules.pop(__name__)
    __import__(__name__)
