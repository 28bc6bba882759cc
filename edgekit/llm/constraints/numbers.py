"""The finite numbers between two bounds, as a terminal of Lark.

llguidance reads a schema's numbers as floats, which round those above 2^53, and lets a number grow
until it is infinite to its reader. These terminals compare digits, so they are exact.
"""

import math
import sys
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

Number = int | float

#: A number with no more digits before its point is finite as a float.
_WHOLE_DIGITS = 308
#: This many digits after the point can spell any float that Python writes without an exponent.
_PLACES = 20
_EXPONENTS = range(-323, _WHOLE_DIGITS)
_LARGEST = 10**_WHOLE_DIGITS - 1


def _exact(bound: Number) -> Fraction:
    return Fraction(str(bound))


def tightest(inclusive: Iterable[Number], exclusive: Iterable[Number], whole: bool) -> Fraction:
    """Returns the least number that lower bounds allow. Negate upper bounds and the result."""
    # A number that is only just above its bound would be read as the bound.
    above = (
        math.floor(n) + 1 if whole or abs(n) >= sys.float_info.max else math.nextafter(n, math.inf)
        for n in exclusive
    )
    return max(map(_exact, [-_LARGEST, *inclusive, *above]))


def numbers(least: Fraction, most: Fraction, *, whole: bool) -> str | None:
    """Returns ``None`` if there is no such number."""
    places = 0 if whole else _places(least, most)
    low, high = math.ceil(least * 10**places), math.floor(most * 10**places)
    if low > high:
        return None
    signs = []
    if high >= 0:
        signs.append(_unsigned(max(low, 0), high, places))
    if low < 0:
        signs.append(f'"-" ({_unsigned(max(-high, 0 if places else 1), -low, places)})')
    if not whole:
        signs += filter(None, [_scientific("", least, most), _scientific("-", -most, -least)])
    return " | ".join(signs)


def _places(least: Fraction, most: Fraction) -> int:
    """Bounds that lie close together need more digits after the point."""
    width = most - least or abs(most) or 1
    return _PLACES + max(len(str(width.denominator)) - len(str(width.numerator)), 0)


def _unsigned(low: int, high: int, places: int) -> str:
    """Matches the decimals from ``low`` to ``high``, which are in units of the last place."""
    point = rf"(\.[0-9]{{1,{places}}})?" if places else ""
    parts = [f"/(0|[1-9][0-9]{{0,{_WHOLE_DIGITS - 1}}}){point}/"]
    if low:
        parts.append(f"/{_above(low - 1, places)}/")
    if high < _LARGEST * 10**places:
        parts.append(f"~/{_above(high, places)}/")
    return " & ".join(parts)


def _above(units: int, places: int) -> str:
    """Matches the decimals that are greater: those that are longer, or have a greater digit."""
    whole, rest = divmod(units, 10**places)
    digits, fraction = str(whole), str(rest).zfill(places)[:places]
    greater = [f"[0-9]{{{len(digits) + 1},}}"]
    greater += (
        f"{digits[:n]}[{int(digit) + 1}-9][0-9]{{{len(digits) - n - 1}}}"
        for n, digit in enumerate(digits)
        if digit != "9"
    )
    later = [f"{fraction[:n]}[{int(d) + 1}-9]" for n, d in enumerate(fraction) if d != "9"]
    longer = rf"({'|'.join(greater)})(\.[0-9]*)?"
    return rf"{longer}|{digits}\.({'|'.join(later)})[0-9]*" if later else longer


def _scientific(sign: str, least: Fraction, most: Fraction) -> str:
    """Matches numbers with an exponent, for each power of ten that the bounds allow in whole."""
    if most <= 0:
        return ""
    first = _EXPONENTS[0] if least <= 0 else _power_below(least)
    first = max(first + (least > Fraction(10) ** first), _EXPONENTS[0])
    last = min(_power_below(most) - 1, _EXPONENTS[-1])
    exponents = []
    if last >= max(first, 0):
        exponents.append(f"/\\+?0?/ ({_unsigned(max(first, 0), last, 0)})")
    if first <= min(last, -1):
        exponents.append(f"/-0?/ ({_unsigned(max(-last, 1), -first, 0)})")
    # A mantissa with more nines would be read as the next power, which the bounds also allow.
    mantissa = rf"/{sign}[1-9](\.[0-9]{{1,{_PLACES}}})?[eE]/"
    return f"{mantissa} ({' | '.join(exponents)})" if exponents else ""


def _power_below(number: Fraction) -> int:
    """Returns the exponent of the greatest power of ten that is not above a positive number."""
    power = Decimal(number.numerator).adjusted() - Decimal(number.denominator).adjusted()
    return power - (Fraction(10) ** power > number)
