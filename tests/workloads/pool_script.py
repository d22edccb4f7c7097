"""A script that calls its own function in each kind of pool, in a child and after an exec."""

import multiprocessing
import os
import subprocess
import sys


def work(index):
    return index


if __name__ == "__main__" and sys.argv[1:] == ["child"]:
    work(0)
elif __name__ == "__main__":
    print(os.getpid(), flush=True)
    work(0)
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            pool.map(work, range(10))
    subprocess.run(["sh", "-c", '"$0" "$1" child; true', sys.executable, __file__], check=True)
    os.execv(sys.executable, [sys.executable, __file__, "child"])
