"""Writes a result for a terminal."""

from perfx._reports import Reportable, checked


def render_console(result: Reportable) -> str:
    return checked(result)._render("txt")
