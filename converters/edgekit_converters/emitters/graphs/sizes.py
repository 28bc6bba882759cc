"""Sizes that are not known until a graph runs.

An open size is a polynomial, so two sizes that are written differently still compare as equal.
Arithmetic whose result is a constant gives a plain ``int``.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class InputSize:
    input: int
    axis: int


@dataclass(frozen=True)
class Quotient:
    """A division that is rounded down."""

    dividend: "Size"
    divisor: "Size"


Factor: TypeAlias = InputSize | Quotient
Term: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True)
class Open:
    #: Each product of factors, with its coefficient.
    terms: tuple[tuple[Term, int], ...]

    @staticmethod
    def of(factor: Factor) -> "Open":
        return Open((((factor,), 1),))

    def __add__(self, other: "Size") -> "Size":
        return _gathered([*self.terms, *_terms(other)])

    def __mul__(self, other: "Size") -> "Size":
        return _gathered((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Size") -> "Size":
        return self + other * -1

    def __rsub__(self, other: int) -> "Size":
        return self * -1 + other

    def __floordiv__(self, other: "Size") -> "Size":
        if isinstance(other, Open):
            exact = exact_quotient(self, other)
            return Open.of(Quotient(self, other)) if exact is None else exact
        whole = _gathered((term, int(n / other)) for term, n in self.terms)
        rest = self - whole * other
        return whole + (rest // other if isinstance(rest, int) else Open.of(Quotient(rest, other)))

    def __rfloordiv__(self, other: int) -> "Size":
        return Open.of(Quotient(other, self))

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other


Size: TypeAlias = int | Open


def _terms(size: Size) -> tuple[tuple[Term, int], ...]:
    return size.terms if isinstance(size, Open) else (((), int(size)),)


def _gathered(terms: Iterable[tuple[Term, int]]) -> Size:
    sums = Counter[Term]()
    for term, coefficient in terms:
        sums[tuple(sorted(term, key=repr))] += coefficient
    kept = sorted((pair for pair in sums.items() if pair[1]), key=repr)
    return Open(tuple(kept)) if any(term for term, _ in kept) else sums[()]


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """Returns the quotient if the division is known to leave nothing, for any inputs."""

    def leading(size: Size) -> tuple[Term, int]:
        return max(_terms(size), key=lambda pair: (len(pair[0]), [*map(repr, pair[0])]))

    quotient: Size = 0
    factors, coefficient = leading(divisor)
    while (rest := dividend - quotient * divisor) != 0:
        own, multiple = leading(rest)
        if Counter(factors) - Counter(own) or multiple % coefficient:
            return None
        left = tuple((Counter(own) - Counter(factors)).elements())
        quotient += _gathered([(left, multiple // coefficient)])
    return quotient


def rounded_up(size: Size, step: int) -> Size:
    return (size + (step - 1)) // step * step


def value_of(size: Size, inputs: Mapping[InputSize, int]) -> int:
    def value(factor: Factor) -> int:
        if isinstance(factor, InputSize):
            return inputs[factor]
        return value_of(factor.dividend, inputs) // value_of(factor.divisor, inputs)

    return sum(coefficient * math.prod(map(value, term)) for term, coefficient in _terms(size))
