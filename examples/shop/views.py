"""The shop's request handlers."""

import functools
import hashlib
import time
from typing import Callable

Handler = Callable[[int], str]


class CardDeclined(Exception):
    pass


class Cart:
    def __init__(self, order: int) -> None:
        self.prices = [(order * item) % 97 for item in range(20_000)]

    def total(self) -> int:
        return sum(price * 120 // 100 for price in self.prices)


def signed(handler: Handler) -> Handler:
    @functools.wraps(handler)
    def wrapper(order: int) -> str:
        body = handler(order)
        return f"{body} {hashlib.sha256(body.encode()).hexdigest()}"

    return wrapper


def charge(order: int) -> None:
    """Stands for a payment provider that is now and then slow, and now and then says no."""
    time.sleep(0.060 if order % 40 == 0 else 0.004)
    if order % 97 == 0:
        raise CardDeclined


@signed
def checkout(order: int) -> str:
    total = Cart(order).total()
    charge(order)
    return f"order {order}: {total}"
