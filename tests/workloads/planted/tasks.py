"""The faults as tasks, for any queue. Each task logs its name as it ends."""

import os

from planted import faults


def log_path():
    return os.path.join(os.environ["HOME"], "tasks.log")


def log(name):
    with open(log_path(), "a") as file:
        file.write(f"{__name__}.{name}\n")


def show_order(fault, number):
    faults.BLOCKING[fault](number)
    log("show_order")


def health():
    log("health")


def broken():
    log("broken")
    raise ValueError


ALL = show_order, health, broken
