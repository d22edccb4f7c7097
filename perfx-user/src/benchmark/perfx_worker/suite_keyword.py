"""Evaluates the expression of `-k`, which has the same grammar as pytest's."""

from __future__ import annotations

import re

from perfx_worker.lookup import Refusal

OPERATORS = ("and", "or", "not", "(", ")")


class Keyword:
    """Words joined by `and`, `or`, `not` and brackets. An empty expression matches everything."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.tokens: list[str] = re.findall(r"[()]|[^\s()]+", expression)
        # Evaluating once refuses a malformed expression before any file is imported.
        try:
            self.matches([])
        except RecursionError:
            raise self.refusal("fewer brackets") from None

    def matches(self, texts: list[str]) -> bool:
        """A word is true if it is a part of one of `texts`, in upper or lower case."""
        if not self.tokens:
            return True
        self.texts = [text.lower() for text in texts]
        self.rest = self.tokens[::-1]
        value = self.disjunction()
        if self.rest:
            raise self.refusal("`and` or `or`")
        return value

    def may_match(self, name: str, source: str) -> bool:
        """Whether a benchmark in the file with this name and this source could match."""
        words = [
            one for one in self.tokens if one not in OPERATORS and one.lower() in source.lower()
        ]
        choices = [[], words, *([word] for word in words)]
        return any(self.matches([name, *choice]) for choice in choices)

    def disjunction(self) -> bool:
        value = self.conjunction()
        while self.accept("or"):
            value |= self.conjunction()
        return value

    def conjunction(self) -> bool:
        value = self.operand()
        while self.accept("and"):
            value &= self.operand()
        return value

    def operand(self) -> bool:
        if self.accept("not"):
            return not self.operand()
        if self.accept("("):
            value = self.disjunction()
            if not self.accept(")"):
                raise self.refusal("`)`")
            return value
        if not self.rest or self.rest[-1] in OPERATORS:
            raise self.refusal("a word")
        word = self.rest.pop().lower()
        return any(word in text for text in self.texts)

    def accept(self, token: str) -> bool:
        if self.rest[-1:] != [token]:
            return False
        self.rest.pop()
        return True

    def refusal(self, expected: str) -> Refusal:
        place = f"before `{self.rest[-1]}`" if self.rest else "at the end"
        return Refusal(
            f"cannot read -k {self.expression!r}: expected {expected} {place}",
            "join parts of names with and, or, not and brackets, as in -k 'parse and not large'",
        )
