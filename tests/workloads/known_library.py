"""Twenty jobs of different kinds and lengths. Each repeats its step a known number of times.

known_suite.py has a benchmark for each. `cargo xtask bench suite` makes jobs slower by editing
`REPEATS`.
"""

import heapq
import json
import re

USUAL_REPEATS = 50
REPEATS = {}
WORD = re.compile(r"\w+")


class Point:
    def __init__(self, x, y):
        self.x = x
        self.y = y


def arithmetic(size):
    total = 0
    for number in range(size):
        total += number * number % 7
    return total


def counting(size):
    counts = {}
    for number in range(size):
        counts[number % 13] = counts.get(number % 13, 0) + 1
    return counts


def formatting(size):
    return ",".join(f"{number:04d}" for number in range(size))


def sorting(size):
    return sorted(range(size), key=lambda number: number * 7919 % 101)


def objects(size):
    return [Point(number, -number) for number in range(size)]


def serializing(size):
    return json.loads(json.dumps([{"id": number} for number in range(size)]))


def matching(size):
    return [match.group() for match in WORD.finditer("one two " * size)]


def recursion(size):
    return 1 if size < 2 else recursion(size // 2) + recursion(size // 2)


def raising(size):
    for _ in range(size):
        try:
            raise ValueError
        except ValueError:
            pass


def queueing(size):
    heap = []
    for number in range(size):
        heapq.heappush(heap, number * 31 % 17)


STEPS = [arithmetic, counting, formatting, sorting, objects]
STEPS += [serializing, matching, recursion, raising, queueing]
JOBS = [(step, size) for size in (10, 300) for step in STEPS]


def run(job):
    step, size = JOBS[job]
    for _ in range(REPEATS.get(job, USUAL_REPEATS)):
        step(size)
