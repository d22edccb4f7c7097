"""Makes a Python process import the code of one side of a comparison, and no other copy of it.

perfx puts this file first on each side's PYTHONPATH, so it runs in the worker and in its children.
Both sides get it, so that both pay for it. redirect.rs writes the `settings` file beside it, and
reads the `loaded` folder.

At its start it imports only modules that Python has loaded by then.
"""

from __future__ import annotations

import marshal
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
    from importlib.util import spec_from_file_location
    from typing import Any
else:
    from _frozen_importlib_external import (
        FileFinder,
        PathFinder,
        SourceFileLoader,
        spec_from_file_location,
    )

# Where `env` is among the arguments of `Popen._execute_child` that follow the command.
ENV_INDEX = 5
HERE = os.path.dirname(os.path.abspath(__file__))
with open(f"{HERE}/settings", "rb") as settings_file:
    SETTINGS = [entry.partition("=") for entry in os.fsdecode(settings_file.read()).split("\0")]


def setting(key: str) -> list[str]:
    return [value for name, _, value in SETTINGS if name == key]


def real_path(path: str) -> str:
    """Does what `os.path.realpath` does, in a time that does not grow with the path's depth."""
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    except OSError:
        return os.path.realpath(path)


# The root of this side's files, and the roots of the trees that it stands in for.
[ROOT] = setting("root")
TREES = [ROOT, *setting("replaces")]
# Python itself may be installed inside a tree.
ENVIRONMENTS = [
    folder
    for folder in map(real_path, {sys.prefix, sys.base_prefix, os.path.dirname(os.__file__)})
    if folder not in TREES
]
# The innermost of these folders decides what a path is.
FOLDERS = sorted([*TREES, *ENVIRONMENTS], key=len, reverse=True)
PROJECT_NAMES = set(setting("name"))
# Where `--build` has installed the project, and the modules that must come from the source anyway.
BUILT = setting("built")
BENCHMARKS = {name: path for name, _, path in (it.partition("=") for it in setting("benchmark"))}
# These files of benchmarks are newer than this side's library.
NEWER_FILES = set(setting("newer"))


def own_path(real: str) -> str | None:
    """Returns where this side has a file of one of the trees. Any other file gives None."""
    for folder in FOLDERS:
        if f"{real}/".startswith(f"{folder}/"):
            rest = real[len(folder) :]
            is_installed = "/site-packages/" in f"{rest}/" or "/dist-packages/" in f"{rest}/"
            return ROOT + rest if folder in TREES and not is_installed else None
    return None


def redirect(path: str) -> str:
    real = real_path(path)
    own = own_path(real)
    return path if own is None or own == real else own


def record(name: str, real: str) -> None:
    """Tells perfx that this side has loaded a file. A link is made in one step, and only once."""
    try:
        status = os.stat(real)
        os.symlink(f"{name}={real}", f"{HERE}/loaded/{status.st_dev}-{status.st_ino}")
    except OSError:
        pass


def optional_imports(source: bytes) -> Any:
    """Returns the module's syntax tree, in which each name of a top-level import may be absent.

    A benchmark that uses an absent name then fails alone, and the others in its file still run.
    """
    import ast

    tree = ast.parse(source)
    body: list[ast.stmt] = []
    for statement in tree.body:
        is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
        if not is_import or getattr(statement, "module", "") == "__future__":
            body.append(statement)
            continue
        for name in vars(statement)["names"]:
            guarded: Any = ast.parse("try: pass\nexcept ImportError: pass").body[0]
            guarded.body = [type(statement)(**{**vars(statement), "names": [name]})]
            body.append(guarded)
    tree.body = body
    return tree


class Loader(SourceFileLoader):
    """Keeps bytecode in this side's own folder, since only the working tree has any cached."""

    def get_code(self, fullname: str) -> Any:
        status = os.stat(self.path)
        version = f"{sys.implementation.cache_tag}-{sys.flags.optimize}"
        cached = f"{HERE}/bytecode/{version}-{status.st_ino}-{status.st_ctime_ns}-{fullname}"
        try:
            return marshal.loads(self.get_data(cached))
        except OSError:
            pass
        source = self.get_data(self.path)
        is_newer = real_path(self.path) in NEWER_FILES
        code = self.source_to_code(optional_imports(source) if is_newer else source, self.path)
        # This writes the whole file or nothing, and ignores errors.
        self.set_data(cached, marshal.dumps(code))
        return code


def spec_at(name: str, base: str) -> ModuleSpec | None:
    """Finds the package at the path `base`, or the module that is `base` with an extension."""
    for file in (f"{base}/__init__.py", f"{base}.py"):
        if os.path.isfile(file):
            return spec_from_file_location(name, file)
    return None


def built_spec(name: str) -> ModuleSpec | None:
    """Finds a module among those that the build has installed."""
    folders = [os.path.join(folder, *name.split(".")[:-1]) for folder in BUILT]
    spec = PathFinder.find_spec(name, folders)
    return spec if spec and spec.has_location else None


def own_spec(name: str, spec: ModuleSpec, origin: str) -> ModuleSpec | None:
    """Returns this side's version of a module that has been found at `origin`, if it has one."""
    real = real_path(origin)
    own = own_path(real)
    if own is None and name.partition(".")[0] not in PROJECT_NAMES and not real.endswith(".so"):
        return spec
    found: ModuleSpec | None = spec
    is_benchmark = name.partition(".")[0] in BENCHMARKS
    if BUILT and not is_benchmark and (own is not None or "." not in name):
        found = built_spec(name) or spec
    if found is spec and own not in (None, real, origin):
        if own.endswith(".py"):
            found = spec_at(name, own[: -len("/__init__.py" if is_package(own) else ".py")])
        else:
            found = spec_from_file_location(name, own) if os.path.exists(own) else None
        if found and found.submodule_search_locations:
            # An editable install may keep a package's compiled modules in a second folder.
            others = spec.submodule_search_locations or []
            found.submodule_search_locations += [it for it in others if not own_path(real_path(it))]
    if found and found.origin:
        record(name, real_path(found.origin))
        if type(found.loader) is SourceFileLoader:
            found.loader = Loader(name, found.origin)
    return found


def is_package(file: str) -> bool:
    return file.endswith("/__init__.py")


class Finder:
    """Asks the finders that come after it, and corrects their answers."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if "." in name and name in BENCHMARKS:
            # These lie inside a package, whose built copy has other versions of them, or none.
            source = spec_at(name, BENCHMARKS[name])
            if source:
                return source
        is_hidden = False
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.has_location and spec.origin:
                spec = own_spec(name, spec, spec.origin)
                is_hidden = is_hidden or spec is None
            if spec:
                if name == "subprocess":
                    watch_import_of_subprocess(spec.loader)
                return spec
        if is_hidden:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


def path_hook(folder: str) -> Any:
    """Searches this side's folder, wherever a search path names the same one in another tree."""
    own = redirect(folder)
    if own == folder:
        raise ImportError
    for hook in sys.path_hooks:
        if hook is not path_hook:
            try:
                return hook(own)
            except ImportError:
                pass
    if os.path.isfile(folder):
        # Python also asks about the script that it is to run.
        raise ImportError
    # The revision lacks the folder. A finder with no loaders finds no module.
    return FileFinder(own)


def watch_import_of_subprocess(loader: Any) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        watch_children(module)

    if isinstance(loader, SourceFileLoader):
        vars(loader)["exec_module"] = exec_module


def watch_children(subprocess: Any) -> None:
    """Keeps this file on the PYTHONPATH of children, and reports a child that ignores it."""
    execute = subprocess.Popen._execute_child

    def execute_child(process: Any, arguments: Any, *rest: Any) -> Any:
        given = rest[ENV_INDEX]
        environment = os.environ if given is None else given
        python_path = os.fsdecode(environment.get("PYTHONPATH", ""))
        if python_path.partition(":")[0] != HERE:
            environment = {**environment, "PYTHONPATH": f"{HERE}:{python_path}".rstrip(":")}
            rest = (*rest[:ENV_INDEX], environment, *rest[ENV_INDEX + 1 :])
        if isinstance(arguments, (str, list, tuple)) and ignores_python_path(arguments):
            open(f"{HERE}/isolated", "w").close()
        return execute(process, arguments, *rest)

    subprocess.Popen._execute_child = execute_child


def ignores_python_path(command: Any) -> bool:
    words = command.split() if isinstance(command, str) else list(map(os.fsdecode, command))
    if not words or not os.path.basename(words[0]).startswith("python"):
        return False
    for index, word in enumerate(words[1:]):
        if words[index] in ("-W", "-X"):
            continue
        after_flags = word[1:].lstrip("bBdiOPqRsSuvx")
        if not word.startswith("-") or after_flags[:1] in ("c", "m"):
            return False
        if after_flags[:1] in ("E", "I"):
            return True
    return False


def install() -> None:
    for file in setting("editable"):
        site.addpackage(os.path.dirname(file), os.path.basename(file), None)
    folders = [*sys.path, *setting("path")]
    sys.path[:] = [folder and redirect(folder) for folder in folders if folder != HERE]
    sys.path_hooks.insert(0, path_hook)
    sys.path_importer_cache.clear()
    sys.meta_path.insert(0, Finder())
    if "subprocess" in sys.modules:
        watch_children(sys.modules["subprocess"])
    script = real_path(getattr(sys, "argv", [""])[0])
    if own_path(script) and os.path.isfile(script):
        record("__main__", script)


def run_the_environments_own() -> None:
    """Runs the `sitecustomize` that this file hides."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


install()
run_the_environments_own()
