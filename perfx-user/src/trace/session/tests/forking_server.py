"""Has one function to trace, and forks or executes itself when a line on stdin says so."""

import os
import signal
import sys


def work() -> None:
    pass


def fork_worker(parent_is_alive: int, held_by_parent: int) -> int:
    """Starts a worker that does nothing until it is killed or its parent exits."""
    pid = os.fork()
    if pid == 0:
        os.close(held_by_parent)
        os.read(parent_is_alive, 1)
        os._exit(0)
    return pid


def main() -> None:
    """Answers each command with a pid, once the command has been carried out."""
    pipe = os.pipe()
    worker = 0
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        if line == "fork\n":
            worker = fork_worker(*pipe)
        elif line == "kill\n":
            os.kill(worker, signal.SIGKILL)
            os.waitpid(worker, 0)
        elif line == "exec\n":
            os.execv(sys.executable, [sys.executable, __file__])
        print(worker, flush=True)


main()
