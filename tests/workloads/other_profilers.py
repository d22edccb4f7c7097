"""Runs two identical targets on one CPU, and a profiler on the first, for `cargo xtask bench`.

It needs a network namespace of its own, because PyFlightProfiler's client scans local ports.
"""

import fcntl
import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time

HERE = os.path.dirname(os.path.abspath(__file__))
ALLOWED = os.sched_getaffinity(0)
TURNS = 40
home = tempfile.TemporaryDirectory()
log = open(f"{home.name}/log", "w")
twins, running = [], []

assert os.readlink("/proc/self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net")
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.sched_setaffinity(0, {max(ALLOWED)})


class Caller:
    module, function = "overhead_timing", "empty"
    # This is how often `measure` calls the function.
    calls = 15 * 200

    def __init__(self):
        command = [sys.executable, f"{HERE}/driver.py", "overhead_timing", "service"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        )
        self.pid = int(self.process.stdout.readline())
        self.address = self.ask("id(overhead_timing.empty.__code__)")

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        # PyFlightProfiler's agent prints to the same stdout.
        return json.loads(next(line for line in self.process.stdout if "PyFlight" not in line))

    def profile(self, on):
        self.ask(f"overhead_timing.profile({on})")

    @staticmethod
    def measure():
        """Returns the microseconds added to a traced call, and the slowdown of untraced calls."""
        first, second = (twin.ask("overhead_timing.empty_call_ns(200)") for twin in twins)
        work = "overhead_timing.median_ns(lambda: overhead_timing.fibonacci(19), 1)"
        times = [[twin.ask(work) for twin in twins] for _ in range(TURNS)]
        treated, bare = map(sum, zip(*times))
        return (first - second) / 1e3, treated / bare, 0


class Server:
    module, function = "django_benchmark", "catalogue"
    # This is how often `measure` calls the function.
    calls = 10 + TURNS * 10
    padding = 0

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        descriptor = self.listener.fileno()
        options = f"-m gunicorn --log-level error --bind fd://{descriptor} django_benchmark".split()
        self.process = subprocess.Popen(
            [sys.executable, *options],
            pass_fds=[descriptor],
            cwd=HERE,
            stdout=log,
            stderr=log,
            env={**os.environ, "HOME": tempfile.mkdtemp(dir=home.name)},
        )
        self.pid, self.address = json.loads(self.get("facts"))
        self.time(200)

    def get(self, path):
        with socket.socket() as connection:
            connection.connect(self.listener.getsockname())
            connection.sendall(f"GET /{path} HTTP/1.0\r\n\r\n".encode())
            head, _, body = b"".join(iter(lambda: connection.recv(1 << 16), b"")).partition(
                b"\r\n\r\n"
            )
        assert b" 200 " in head, head
        return body

    def profile(self, on):
        self.get(f"profile/{int(on)}")

    def time(self, requests):
        times = []
        for _ in range(requests):
            start = time.perf_counter_ns()
            self.get(f"catalogue/{self.padding}")
            times.append(time.perf_counter_ns() - start)
        return times

    @staticmethod
    def measure():
        """Returns the ratios of the throughput and of p99, and an untraced request's time in ms."""
        treated, bare = [], []
        # These first requests are not timed, because a tool that instruments code does that work at
        # each function's next call.
        for twin in twins:
            twin.time(10)
        for _ in range(TURNS):
            treated += twins[0].time(10)
            bare += twins[1].time(10)
        slow_treated, slow_bare = (sorted(one)[len(one) * 99 // 100 - 1] for one in (treated, bare))
        return sum(bare) / sum(treated), slow_treated / slow_bare, sum(bare) / len(bare) / 1e6


def set_up(kind, padding=0):
    Server.padding = padding
    twins[:] = kind(), kind()
    names = "pid", "address", "module", "function", "calls"
    return {name: getattr(twins[0], name) for name in names}


def application_functions():
    """Returns a selector for each function that the Django application calls to serve a request."""
    from wsgiref.util import setup_testing_defaults

    from django_benchmark import application

    def request():
        environment = {"PATH_INFO": "/catalogue/0"}
        setup_testing_defaults(environment)
        return environment

    def serve(environment):
        application(environment, lambda status, headers: None).close()

    def note(frame, event, argument):
        module = frame.f_globals.get("__name__")
        # Generated code, such as that of a named tuple, belongs to no module that can be selected.
        if event == "call" and module in sys.modules and module != __name__:
            selectors.add(f"{module}:{frame.f_code.co_qualname}")

    selectors = set()
    # The first request fills caches, and so calls functions that later ones do not.
    serve(request())
    second = request()
    sys.setprofile(note)
    serve(second)
    sys.setprofile(None)
    return sorted(selectors)


def measure():
    figures = twins[0].measure()
    assert all(tool[0].poll() is None for tool in running if tool), "the tool has stopped"
    return figures


def run(command, ready):
    """Starts a tool on a terminal, free to use any CPU, and waits for it to say `ready`."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=home.name,
        env={**os.environ, "HOME": home.name},
        preexec_fn=lambda: (
            os.sched_setaffinity(0, ALLOWED),
            signal.signal(signal.SIGINT, signal.SIG_DFL),
        ),
    )
    running.append((process, ours, theirs))
    said, end = b"", time.monotonic() + 60
    while ready not in said:
        if process.poll() is not None or time.monotonic() > end:
            return said.decode(errors="replace")[-200:]
        if select.select([ours], [], [], 0.1)[0]:
            said += os.read(ours, 1 << 16)
    return None


def start(tool):
    """Starts a profiler on the first target. If it does not start, this returns the reason."""
    pid, module, function = str(twins[0].pid), twins[0].module, twins[0].function
    programs = os.path.join(os.environ["PYTHONPATH"], "bin")
    if tool == "cProfile":
        running.append(None)
        return twins[0].profile(True)
    if tool != "bpftrace" and not os.path.exists(f"{programs}/py-spy"):
        return "it could not be installed"
    if tool == "py-spy":
        options = f"record --rate 99 --format raw --output stacks --pid {pid}".split()
        return run([f"{programs}/py-spy", *options], b"Sampling")
    if tool == "PyFlightProfiler":
        watch = f"watch {module} {function} -f cost>1e9 -n 1000000000"
        return run([f"{programs}/flight_profiler", pid, "--cmd", watch], b"successfully")
    probe, chosen = f"usdt:{sys.executable}:function__", f'/str(arg1) == "{function}"/'
    program = f"""{probe}entry {chosen} {{ @start[tid] = nsecs }}
        {probe}return {chosen} {{ @wall = hist(nsecs - @start[tid]) }}
        interval:ms:50 /!@said/ {{ @said = 1; printf("armed\\n") }}"""
    return run(["bpftrace", "-p", pid, "-e", program], b"armed\r\n")


def stop():
    if not running:
        return None
    tool = running.pop()
    if tool is None:
        return twins[0].profile(False)
    process, ours, theirs = tool
    process.send_signal(signal.SIGINT)
    while process.poll() is None:
        if select.select([ours], [], [], 0.05)[0]:
            os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
