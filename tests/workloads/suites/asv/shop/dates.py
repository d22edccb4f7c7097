"""Library code, whose function only has a name like a benchmark's."""

from events import record

record("library imported")


def time_ago():
    return "now"
