"""Makes the site of a function or a block, which says what is measured of its calls."""

from __future__ import annotations

import functools

from perfx import _devices
from perfx._config import config_or_defaults
from perfx._native import Site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, Union

    Switch = Union[bool, Literal["auto"], None]  # noqa: UP007

MAX_NAME_LENGTH = 256


class Options:
    """What the user has asked to measure. An option that is None is left to pyproject.toml."""

    def __init__(self, **switches: Switch) -> None:
        for key, value in switches.items():
            if value not in (True, False, "auto", None):
                raise ValueError(f'{key} must be True, False or "auto", and is {value!r}')
        self._given = {key: bool(value) for key, value in switches.items() if value is not None}

    def site(self, name: str, kind: str, file: str, line: int) -> Site:
        name = stored_name(name)
        chosen = {**config_or_defaults().settings(name), **self._given}
        gpu = bool(chosen["gpu"])
        accelerator = bool(chosen["accelerator"])
        read_devices = None
        if gpu or accelerator:
            read_devices = functools.partial(_devices.start_readings, gpu, accelerator)
        return Site(
            (name, kind, file, line),
            cpu=bool(chosen["cpu"]),
            memory=bool(chosen["memory"]),
            read_devices=read_devices,
            device_modules=_devices.required_modules(gpu, accelerator),
        )


def stored_name(name: str) -> str:
    """A name that is made from a file's name may hold surrogates, which UTF-8 cannot."""
    return name[:MAX_NAME_LENGTH].encode(errors="backslashreplace").decode()


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"the name must be a str that is not empty, and is {name!r}")
