"""A short script to launch under perfx. It knows nothing of perfx."""

import asyncio

from shop.views import Cart


async def ask_supplier(item: int) -> int:
    await asyncio.sleep(0.002)
    return item % 7


async def restock() -> int:
    ordered = 0
    for item in range(50):
        wanted = await ask_supplier(item)
        price = Cart(item).total()
        ordered += wanted * price
    return ordered


print(asyncio.run(restock()))
