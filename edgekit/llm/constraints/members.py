"""The members of an object as rules: which must come, how many may, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.llm.constraints.grammars import Grammar, either, times

#: A rule's parameter has this many bits, with which it remembers the keys that have come.
MOST_IN_ANY_ORDER = 64


@dataclass(frozen=True)
class Member:
    """A key with its value, as the first of its object and after a separator."""

    first: str
    later: str
    is_required: bool = False


def repeated(member: Member, least: int, most: int | None) -> Member:
    """Returns a run of such members as one. ``most`` is at least 1."""
    count = times(max(least - 1, 0), most and most - 1)
    more = "" if most == 1 else f"({member.later}){count}"  # Lark has no count of none.
    first, later = (f"({start}) {more}" for start in (member.first, member.later))
    return Member(first, later, least > 0)


def in_order(grammar: Grammar, members: Sequence[Member]) -> str:
    """Matches the required members and any of the others, in the order given."""
    if any(member.is_required for member in members):
        return _some(grammar, members)
    return f"({_some(grammar, members)})?" if members else '""'


def _some(grammar: Grammar, members: Sequence[Member]) -> str:
    """Matches at least one member. Halving keeps the rules shallow, however many there are."""
    if len(members) == 1:
        return grammar.rule(members[0].first)
    left, right = members[: len(members) // 2], members[len(members) // 2 :]
    rest = " ".join(grammar.rule(m.later) + ("" if m.is_required else "?") for m in right)
    needs_left = any(member.is_required for member in left)
    return grammar.rule(
        either([f"{_some(grammar, left)} {rest}", None if needs_left else _some(grammar, right)])
    )


def in_any_order(
    grammar: Grammar, members: Sequence[Member], other: Member | None, least: int, most: int | None
) -> str:
    """Matches from ``least`` to ``most`` of the members, each once, and any number of ``other``."""
    members = sorted(members, key=lambda member: not member.is_required)
    required, rest = sum(member.is_required for member in members), grammar.new_name()
    is_enough = f"bit_count_ge(_, {least})"
    is_enough = f"and({is_enough}, is_ones([0:{required}]))" if required else is_enough
    firsts, laters = [] if least or required else ['""'], [f'"" %if {is_enough}']
    for bit, member in enumerate(members):
        may_come = f"bit_clear({bit})"
        if most is not None and not member.is_required:
            if most == required:
                break
            has_room = f"bit_count_lt([{required}:{len(members)}], {most - required})"
            may_come = f"and({may_come}, {has_room})"
        firsts.append(f"{grammar.rule(member.first)} {rest}::{1 << bit:#x}")
        laters.append(f"{grammar.rule(member.later)} {rest}::set_bit({bit}) %if {may_come}")
    if other:
        firsts.append(f"{grammar.rule(other.first)} {rest}::0x0")
        laters.append(f"{grammar.rule(other.later)} {rest}::_")
    grammar.define(f"{rest}::_", either(laters))
    return grammar.rule(either(firsts))
