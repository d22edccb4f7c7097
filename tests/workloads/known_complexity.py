"""Functions of known complexity, three for each model. None was used to tune perfx's fitting."""

import collections
import math
import random


def shuffled(n):
    return random.sample(range(n), n)


def looks_up(table):
    return table.get(2)


def rotates(ring):
    ring.append(ring.popleft())


def reads_both_ends(text):
    return text[0] + text[-1]


def finds_the_root(n):
    low, high = 0.0, float(n)
    while high - low > 0.5:
        middle = (low + high) / 2
        low, high = (middle, high) if middle < 1.5 else (low, middle)
    return low


def climbs_a_heap(heap):
    index, total = len(heap) - 1, 0
    while index:
        total += heap[index] > 0
        index = (index - 1) // 2
    return total


def raises_to_a_power(n):
    result, base = 1.0, 1.0
    while n:
        result, base, n = result * base if n & 1 else result * 1.0, base * base, n >> 1
    return result


def lists_divisors(n):
    return [low for low in range(1, math.isqrt(n) + 1) if n % low == 0]


def jumps(items):
    index, step = 0, math.isqrt(len(items))
    while index < len(items) and items[index] >= 0:
        index += step
    return index


def stacks_a_triangle(n):
    rows = 0
    while n > 0:
        rows += 1
        n -= rows
    return rows


def smooths(items):
    return [(left + right) / 2 for left, right in zip(items, items[1:])]


def escapes(text):
    return text.replace("<", "&lt;").encode()


def inverts(table):
    return {value: key for key, value in table.items()}


def sorts_digit_by_digit(items):
    for shift in range(len(items).bit_length()):
        zeros = [item for item in items if not item >> shift & 1]
        items = zeros + [item for item in items if item >> shift & 1]
    return items


def sorts_pairs(pairs):
    return sorted(pairs, reverse=True)


def transforms(values):
    if len(values) < 2:
        return values
    even, odd = transforms(values[::2]), transforms(values[1::2])
    return (
        [a + b for a, b in zip(even, odd)] + [a - b for a, b in zip(even, odd)] + even[len(odd) :]
    )


def selects(items):
    items = list(items)
    for start in range(len(items)):
        least = min(range(start, len(items)), key=items.__getitem__)
        items[start], items[least] = items[least], items[start]


def measures_the_distance(text):
    row = list(range(len(text) + 1))
    for first in text:
        previous, row = row, [row[0] + 1]
        for index, second in enumerate(reversed(text)):
            row.append(
                min(row[-1] + 1, previous[index + 1] + 1, previous[index] + (first != second))
            )
    return row[-1]


def counts_each(items):
    return collections.OrderedDict((item, items.count(item)) for item in items)


def closes_paths(n):
    far = [[abs(row - column) for column in range(n)] for row in range(n)]
    for via in range(n):
        for row in far:
            for column in range(n):
                row[column] = min(row[column], row[via] + far[via][column])


def counts_triangles(n):
    sides = range(1, n + 1)
    return sum(a + b > c for a in sides for b in sides for c in sides)


def orders_products(n):
    cost = {(start, start): 0 for start in range(n)}
    for length in range(1, n):
        for start in range(n - length):
            end = start + length
            cuts = range(start, end)
            cost[start, end] = min(cost[start, cut] + cost[cut + 1, end] + cut for cut in cuts)


def moves_a_tower(n):
    return moves_a_tower(n - 1) + 1 + moves_a_tower(n - 1) if n else 0


def packs(items, room=-1):
    return packs(items[1:], room - items[0]) or packs(items[1:], room) if items else room == 0


def counts_patterns(n):
    return sum(mask & mask >> 1 == 0 for mask in range(1 << n))


KNOWN = [
    ("looks_up", "O(1)", "dict.fromkeys(range(n))"),
    ("rotates", "O(1)", "collections.deque([0] * n)"),
    ("reads_both_ends", "O(1)", "'x' * n"),
    ("finds_the_root", "O(log n)", "n"),
    ("climbs_a_heap", "O(log n)", "[1] * n"),
    ("raises_to_a_power", "O(log n)", "n"),
    ("lists_divisors", "O(sqrt n)", "n"),
    ("jumps", "O(sqrt n)", "list(range(n))"),
    ("stacks_a_triangle", "O(sqrt n)", "n"),
    ("smooths", "O(n)", "[random.uniform(-1, 1) for _ in range(n)]"),
    ("escapes", "O(n)", "'<b>word ' * n"),
    ("inverts", "O(n)", "dict(enumerate(range(n)))"),
    ("sorts_digit_by_digit", "O(n log n)", "shuffled"),
    ("sorts_pairs", "O(n log n)", "[(random.random(), index) for index in range(n)]"),
    ("transforms", "O(n log n)", "[random.random() for _ in range(n)]"),
    ("selects", "O(n^2)", "shuffled"),
    ("measures_the_distance", "O(n^2)", "''.join(random.choices('abc', k=n))"),
    ("counts_each", "O(n^2)", "shuffled"),
    ("closes_paths", "O(n^3)", "n"),
    ("counts_triangles", "O(n^3)", "n"),
    ("orders_products", "O(n^3)", "n"),
    ("moves_a_tower", "O(2^n)", "n"),
    ("packs", "O(2^n)", "list(range(n))"),
    ("counts_patterns", "O(2^n)", "n"),
]
