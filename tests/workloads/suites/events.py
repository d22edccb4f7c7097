"""Lets a benchmark record what has happened to it, in the file that `EVENTS` names."""

import os


def record(event):
    with open(os.environ["EVENTS"], "a") as log:
        print(os.getpid(), event, file=log)
