"""Reads `[tool.perfx]` and the environment."""

from __future__ import annotations

import functools
import os

from perfx._native import Config


def warn(message: str) -> None:
    """Logs a problem. Unlike `warnings.warn`, this cannot raise under `-W error`."""
    try:
        import logging
    except ImportError:
        # Python is exiting.
        return
    logging.getLogger("perfx").warning("perfx: %s", message)


def is_disabled() -> bool:
    return os.environ.get("PERFX_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def read_config() -> Config:
    """Raises a ValueError if the current folder's configuration has a mistake."""
    config = Config(is_read=True)
    for warning in config.warnings:
        warn(warning)
    return config


def config_or_defaults() -> Config:
    """Gives the configuration for instrumentation, which must not fail because of it."""
    try:
        return _cached_config(os.getcwd())
    except OSError:
        return Config(is_read=False)


@functools.lru_cache(maxsize=8)
def _cached_config(_folder: str) -> Config:
    try:
        return read_config()
    except ValueError as error:
        warn(f"{error}. The decorators use their defaults")
        return Config(is_read=False)
