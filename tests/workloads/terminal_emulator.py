"""Runs a shell on a pseudo-terminal, with pyte as its screen.

The shell is dash, which never restores a terminal's modes, so it cannot hide a fault of perfx's.
"""

import copy
import os
import pty
import re
import select
import termios
import time

import pyte

TIMEOUT_SECONDS = 15
ALTERNATE = 1049


class Screen(pyte.Screen):
    """Adds the alternate screen, which pyte lacks."""

    saved = None

    def set_mode(self, *modes, **how):
        if ALTERNATE in modes and not self.saved:
            self.saved = copy.deepcopy(self.buffer), self.cursor.x, self.cursor.y
            self.erase_in_display(2)
        super().set_mode(*modes, **how)

    def reset_mode(self, *modes, **how):
        if ALTERNATE in modes and self.saved:
            (self.buffer, self.cursor.x, self.cursor.y), self.saved = self.saved, None
        super().reset_mode(*modes, **how)


class Shell:
    def __init__(self, rows):
        self.pid, self.terminal = pty.fork()
        if not self.pid:
            environment = {**os.environ, "PS1": "$ ", "TERM": "xterm"}
            environment.pop("NO_COLOR", None)
            os.execvpe("dash", ["dash", "-i"], environment)
        self.screen = Screen(80, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.resize(80, rows)
        self.wait_for([r"^\$"])
        self.modes = termios.tcgetattr(self.terminal)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.terminal, (rows, columns))

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def wait_for(self, patterns):
        """Returns what is on the screen once it matches every pattern, or after the timeout."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            while select.select([self.terminal], [], [], 0.02)[0]:
                more = os.read(self.terminal, 1 << 16)
                self.output += more
                self.stream.feed(more)
            text = "\n".join(line.rstrip() for line in self.screen.display).rstrip()
            missing = [one for one in patterns if not re.search(one, text, re.MULTILINE)]
            if not missing or time.monotonic() > deadline:
                return {"text": text, "missing": missing, **self.state()}

    def state(self):
        cells = [cell for row in self.screen.buffer.values() for cell in row.values()]
        modes = termios.tcgetattr(self.terminal)
        wraps = pyte.modes.DECAWM in self.screen.mode
        return {
            "is_restored": modes == getattr(self, "modes", modes)
            and wraps
            and not (self.screen.saved or self.screen.cursor.hidden),
            "has_colour": any({cell.fg, cell.bg} != {"default"} for cell in cells),
            "title": self.screen.title,
        }

    def job(self):
        return os.tcgetpgrp(self.terminal)

    def take_output(self):
        output, self.output = self.output, b""
        return output.decode()
