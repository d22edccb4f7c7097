"""Describes the user's Python environment, or makes a virtual environment in front of it.

virtual_env.rs runs this in the user's interpreter. With no argument it prints the description.
With a folder and the text of a .pth file, it makes the environment.
"""

from __future__ import annotations

import sys

# A file in the current folder must not shadow a standard module.
sys.path[:] = [folder for folder in sys.path if folder]

import glob  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import shlex  # noqa: E402
import sysconfig  # noqa: E402

STANDARD_LIBRARY = os.path.realpath(os.path.dirname(os.__file__))


def describe() -> None:
    standard = (STANDARD_LIBRARY, f"{STANDARD_LIBRARY}/lib-dynload")
    folders = [os.path.realpath(folder) for folder in sys.path if os.path.exists(folder)]
    description = {
        "interpreter": f"{sys.executable} {os.path.realpath(sys.executable)} {sys.version}",
        "programs": sysconfig.get_path("scripts"),
        "paths": [folder for folder in folders if folder not in standard],
    }
    print("\n" + json.dumps(description))


def pip_wheels() -> list[str]:
    """Finds the pip that comes with Python, if the environment has none, as one by uv has not."""
    from importlib.util import find_spec

    if find_spec("pip"):
        return []
    folders = [f"{STANDARD_LIBRARY}/ensurepip/_bundled", sysconfig.get_config_var("WHEEL_PKG_DIR")]
    return [it for folder in folders if folder for it in glob.glob(f"{folder}/pip-*.whl")][:1]


def is_python_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            first, _, rest = file.read(1024).partition(b"\n")
    except OSError:
        return False
    # pip starts a script through the shell if the interpreter's path is long or has a space.
    return first.startswith(b"#!") and (b"python" in first or rest.startswith(b"'''exec'"))


def add_program(path: str, command: list[str]) -> None:
    if not os.path.lexists(path):
        with open(path, "wb") as file:
            file.write(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        os.chmod(path, 0o755)


def create(prefix: str, pth: str) -> None:
    import venv

    venv.create(prefix, symlinks=True)
    [site_packages] = glob.glob(f"{glob.escape(prefix)}/lib/*/site-packages")
    # Python reads the .pth files in the order of their names, so the build's own come first.
    with open(f"{site_packages}/zzz-perfx.pth", "wb") as file:
        file.write(os.fsencode("\n".join([*pip_wheels(), pth])))
    # Any other pip on the PATH would install into another environment.
    python = f"{prefix}/bin/python"
    for name in ("pip", "pip3", f"pip3.{sys.version_info[1]}"):
        add_program(f"{prefix}/bin/{name}", [python, "-m", "pip"])
    # The user's scripts name the user's interpreter in their first line.
    for script in glob.glob(f"{glob.escape(sysconfig.get_path('scripts'))}/*"):
        if os.path.isfile(script) and is_python_script(script):
            add_program(f"{prefix}/bin/{os.path.basename(script)}", [python, script])


if __name__ == "__main__":
    if len(sys.argv) == 1:
        describe()
    else:
        create(*sys.argv[1:])
