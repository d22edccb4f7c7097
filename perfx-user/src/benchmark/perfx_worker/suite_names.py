"""Names benchmarks, so that every process and every checkout gives one the same name.

A name has the form of pytest's node ids: `folder/file.py::Class::function[parameters]`.
"""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

# The name of a file outside the working directory begins with this.
OUTSIDE = ".../"
MAX_PARAMETERS_LENGTH = 120


class FileNames:
    """Converts between a file's absolute path and the part of a name before its first `::`.

    A file is named by its path from the working directory. That path would differ between checkouts
    for a file outside the repository, so such a file is named from the PATH that led to it.
    """

    def __init__(self, paths: list[str]) -> None:
        self.folder = os.getcwd()
        self.outside: dict[str, str] = {}
        for path in paths:
            root = self.absolute(path.partition("::")[0])
            is_related = is_within(root, self.folder) or is_within(self.folder, root)
            if not is_related and root not in self.outside.values():
                self.outside[unique(OUTSIDE + os.path.basename(root), self.outside)] = root

    def absolute(self, path: str) -> str:
        """Follows links only in a path that leaves the working directory."""
        joined = os.path.normpath(os.path.join(self.folder, path))
        return joined if is_within(joined, self.folder) else os.path.realpath(joined)

    def name_of(self, file: str) -> str:
        for name, root in self.outside.items():
            if is_within(file, root):
                return name + file[len(root) :]
        return os.path.relpath(file, self.folder)

    def file_of(self, benchmark: str) -> str:
        file = benchmark.partition("::")[0]
        for name, root in self.outside.items():
            if is_within(file, name):
                return root + file[len(name) :]
        return os.path.normpath(os.path.join(self.folder, file))

    def benchmark_name(self, file: str, path_in_file: str, taken: Container[str]) -> str:
        """Returns a name that is not in `taken`. `path_in_file` may end in `[parameters]`."""
        function, bracket, parameters = path_in_file.partition("[")
        if bracket:
            text = re.sub(r" at 0x[0-9a-fA-F]+", "", parameters[:-1])
            if self.folder != os.sep:
                text = text.replace(self.folder, ".")
            text = without_folders(text).encode(errors="backslashreplace").decode()
            function += f"[{text[:MAX_PARAMETERS_LENGTH]}]"
        return unique(f"{self.name_of(file)}::{function}", taken)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def unique(name: str, taken: Container[str]) -> str:
    number = 1
    numbered = name
    while numbered in taken:
        number += 1
        numbered = f"{name}#{number}"
    return numbered


def without_folders(text: str) -> str:
    """Cuts each absolute path down to what follows its last existing folder. Routes stay whole."""

    def shorten(match: re.Match[str]) -> str:
        path = match[0]
        folder = os.path.dirname(path)
        while folder.strip(os.sep) and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return without_folders(path[len(folder) + 1 :]) if folder.strip(os.sep) else path

    return re.sub(r"(?<![\w.:/])/[^\s,]+", shorten, text)
