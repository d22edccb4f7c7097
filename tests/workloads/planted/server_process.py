"""Runs a server or a worker, and plays the supplier for which a hung call waits."""

import contextlib
import glob
import os
import socket
import subprocess
import sys
import time

TIMEOUT_SECONDS = 60
WORKLOADS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def thread_states(pid):
    """Lists the state and the context switches of each thread of a process and its descendants."""
    states = []
    for thread in glob.glob(f"/proc/{pid}/task/*"):
        try:
            with open(f"{thread}/status") as status, open(f"{thread}/children") as children:
                states += [line for line in status if line.startswith("State") or "ctxt" in line]
                for child in children.read().split():
                    states += thread_states(child)
        except (FileNotFoundError, ProcessLookupError):
            states.append("State:\tR (exiting)")
    return states


class ServerProcess:
    def __init__(self, arguments, launcher=(), **options):
        """Runs `LAUNCHER python -m ARGUMENTS`."""
        self.supplier = socket.create_server(("127.0.0.1", 0))
        self.supplier.settimeout(TIMEOUT_SECONDS)
        self.hung_connection = None
        environment = {**os.environ, "SUPPLIER_PORT": str(self.supplier.getsockname()[1])}
        self.process = subprocess.Popen(
            [*launcher, sys.executable, "-m", *arguments.split()],
            cwd=WORKLOADS,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            **options,
        )

    def wait_until_idle(self):
        """Waits for the last call to end, which can be a little after its answer has been sent."""

        def is_idle():
            states = thread_states(self.process.pid)
            is_busy = any(line.startswith(("State:\tR", "State:\tD")) for line in states)
            return not is_busy and states == thread_states(self.process.pid)

        wait_until(is_idle)

    def wait_for_hung_call(self):
        self.hung_connection, _ = self.supplier.accept()

    def release_hung_call(self):
        """Returns whether a call was hung."""
        connection, self.hung_connection = self.hung_connection, None
        if connection:
            # Closing with a request unread would reset the connection.
            with contextlib.suppress(OSError):
                connection.recv(1, socket.MSG_DONTWAIT)
            connection.close()
        return connection is not None
