"""The bookstore's page."""

from typing import Any

BOOKS_ON_A_SHELF = 40


def show_shelf(stock: Any, shelf: int) -> str:
    books = [shelf * BOOKS_ON_A_SHELF + place for place in range(BOOKS_ON_A_SHELF)]
    counts = [stock.count(book) for book in books]
    return "".join(f"book {book}: {count} in stock\n" for book, count in zip(books, counts))
