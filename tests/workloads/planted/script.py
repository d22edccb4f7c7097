"""The faults in a program that uses no framework. Run it as `script.py FAULT once|forever`.

It prints its pid, and then a line when it has set the fault off. With `forever` it works all the
time, and a line on its input starts the batch of orders that it reports.
"""

import asyncio
import itertools
import os
import select
import socket
import sys

import faults


def numbers(fault, is_forever):
    """Yields the name of a fault and an order's number for each order."""
    usual = "none" if fault == "hung_call" else fault
    print(os.getpid(), flush=True)
    for number in itertools.count():
        if not is_forever or select.select([sys.stdin], [], [], 0)[0]:
            break
        yield usual, number
    for number in range(faults.ORDERS[fault]):
        yield usual, number
    print(faults.ORDERS[fault], flush=True)
    if is_forever or fault == "hung_call":
        for number in itertools.count():
            yield fault, number


def show_order(fault, number):
    faults.BLOCKING[fault](number)


async def await_order(fault, number):
    await faults.AWAITED[fault](number)


def main(orders):
    for fault, number in orders:
        show_order(fault, number)


async def async_main(orders):
    for fault, number in orders:
        await await_order(fault, number)


silent_supplier = socket.create_server(("127.0.0.1", 0))
os.environ["SUPPLIER_PORT"] = str(silent_supplier.getsockname()[1])
orders = numbers(sys.argv[1], sys.argv[2] == "forever")
if sys.argv[1] in faults.BLOCKING:
    main(orders)
else:
    asyncio.run(async_main(orders))
