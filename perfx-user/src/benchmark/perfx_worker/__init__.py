"""The Python side of a benchmark: a process that calls the user's function as perfx asks.

perfx embeds these files, and passes them to the user's interpreter on its command line. So nothing
has to be installed. Execution starts in bootstrap.py. ../worker/command.rs lists the files, and a
new file must be added to that list. The wheel has this package too, because `perfx.benchmark` and
`perfx.complexity` call functions with the same code.

The code runs on Python 3.8 and later, and uses only the standard library. Every benchmark starts
several processes, so modules that are slow to import, such as `typing` and `asyncio`, are imported
only for the type checker or where they are needed. The clocks are imported by name before any of
the user's code runs, since a library such as freezegun replaces those in the `time` module.
"""
