"""The shop's pages, and the route of each."""

import time

from shop import views

Response = tuple[str, int]


def show_product(product: int) -> Response:
    time.sleep(0.001)  # This stands for a query of the catalogue.
    return f"product {product}: {product % 97} in stock", 200


def show_cart(order: int) -> Response:
    return f"order {order}: {views.Cart(order).total()}", 200


def place_order(order: int) -> Response:
    try:
        return views.checkout(order), 200
    except views.CardDeclined:
        return "card declined", 402


ROUTES = [
    ("GET", "/products/<int:product>", show_product),
    ("GET", "/cart/<int:order>", show_cart),
    ("POST", "/checkout/<int:order>", place_order),
]
