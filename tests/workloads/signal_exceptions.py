"""A main thread that a timer's signal handler keeps interrupting with exceptions."""

import select
import signal
import sys


class Alarm(Exception):
    pass


def run():
    """Spins until there is more input. Returns how many exceptions were raised but not caught."""
    raised = caught = 0
    is_guarded = False
    discarded = []

    def handle(number, frame):
        nonlocal raised, is_guarded
        if is_guarded:
            is_guarded = False
            raised += 1
            raise Alarm

    sys.unraisablehook = lambda report: discarded.append(repr(report.exc_value))
    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    print("null", flush=True)
    while not select.select([0], [], [], 0)[0]:
        try:
            is_guarded = True
            while is_guarded:
                pass
        except Alarm:
            caught += 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    return {"has_raised": raised > 0, "lost": raised - caught, "discarded": discarded}
