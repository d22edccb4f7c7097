"""Writes a result as Markdown."""

from perfx._reports import Reportable, checked


def render_benchmark_markdown(result: Reportable) -> str:
    return checked(result)._render("md")
