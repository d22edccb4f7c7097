"""Imports the modules it is given, prints its pid, then evaluates each line of its input."""

import json
import os
import sys


def in_the_script():
    return 1  # Tests expect this `def` on line 8, and the next on line 12.


def serve():
    names = {"os": os, "sys": sys, "in_the_script": in_the_script}
    for module in sys.argv[1:]:
        names[module.partition(".")[0]] = __import__(module)
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        print(json.dumps(eval(line, names), default=repr), flush=True)


if __name__ == "__main__":
    serve()
