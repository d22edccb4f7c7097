"""Functions that do known amounts of work, to measure how often a regression check is right."""

import os


def work(rounds):
    for _ in range(rounds):
        totals = {}
        for number in range(100):
            totals[number % 7] = totals.get(number % 7, 0) + number * number
        ",".join(map(str, sorted(totals.values())))


ROUNDS = int(os.environ.get("ROUNDS", "10"))


def usual():
    work(10)


def twin():
    work(10)


def slower():
    work(12)


def changing():
    work(ROUNDS)


def test_changing(benchmark):
    benchmark(changing)


def tiny():
    return max(ROUNDS, 3) + len("abc")


def counts():
    for _ in range(ROUNDS):
        sum(range(100))
