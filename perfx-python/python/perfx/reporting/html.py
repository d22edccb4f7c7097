"""Writes a result as one HTML page, which works offline."""

from perfx._reports import Reportable, checked


def render_performance_html(result: Reportable) -> str:
    return checked(result)._render("html")


render_benchmark_html = render_performance_html
