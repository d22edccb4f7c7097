"""The faults. A view picks one of these functions by name, and calls it with the order's number.

The tests find each culprit by the comment on its line.
"""

import asyncio
import os
import socket
import time

USUAL_SECONDS = 0.002

# These numbers of orders set each fault off in under a second. The hung call follows its orders.
ORDERS = {
    "none": 60,
    "slow_route": 5,
    "slow_tail": 60,
    "blocked_loop": 20,
    "short_stalls": 20,
    "hung_call": 20,
    "hot_helper": 40,
}


def supplier_address():
    return "127.0.0.1", int(os.environ["SUPPLIER_PORT"])


def look_up(number):
    time.sleep(USUAL_SECONDS)


def fetch_stock(number):
    time.sleep(0.12)  # planted: slow_route


def charge_card(number):
    if number % 12 == 11:
        time.sleep(0.08)  # planted: slow_tail
    time.sleep(USUAL_SECONDS)


def ask_supplier(number):
    with socket.create_connection(supplier_address()) as connection:
        connection.recv(1)  # planted: hung_call


def score_risk(number):
    end = time.thread_time() + 0.014
    while time.thread_time() < end:
        for step in range(5000):
            number = (number * 31 + step) % 1_000_003  # planted: hot_helper


async def await_look_up(number):
    await asyncio.sleep(USUAL_SECONDS)


async def await_stock(number):
    await asyncio.sleep(0.12)  # planted: awaited slow_route


async def await_card(number):
    if number % 12 == 11:
        await asyncio.sleep(0.08)  # planted: awaited slow_tail
    await asyncio.sleep(USUAL_SECONDS)


async def await_supplier(number):
    reader, writer = await asyncio.open_connection(*supplier_address())
    writer.write(b"?")
    await reader.read(1)  # planted: awaited hung_call
    writer.close()


async def await_risk(number):
    end = time.thread_time() + 0.014
    while time.thread_time() < end:
        for step in range(5000):
            number = (number * 31 + step) % 1_000_003  # planted: awaited hot_helper


async def write_audit_log(number):
    """Blocks the loop twice, which is too seldom to be a slow tail as well."""
    if number % 10 == 9:
        time.sleep(0.3)  # planted: awaited blocked_loop
    await asyncio.sleep(USUAL_SECONDS)


async def resize_image(number):
    if number % 4 == 3:
        time.sleep(0.09)  # planted: awaited short_stalls
    await asyncio.sleep(USUAL_SECONDS)


BLOCKING = {
    "none": look_up,
    "slow_route": fetch_stock,
    "slow_tail": charge_card,
    "hung_call": ask_supplier,
    "hot_helper": score_risk,
}
AWAITED = {
    "none": await_look_up,
    "slow_route": await_stock,
    "slow_tail": await_card,
    "blocked_loop": write_audit_log,
    "short_stalls": resize_image,
    "hung_call": await_supplier,
    "hot_helper": await_risk,
}
