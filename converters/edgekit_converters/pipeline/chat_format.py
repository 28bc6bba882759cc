"""A chat template as plain data, for runtimes that have no Jinja.

The separators are read from conversations in which every message has text. What the template does
to a content is then learnt for one place at a time, and the whole is proven on mixed conversations.
A content that the format cannot write as the template does is recorded, so that it is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

from edgekit.binding.chat import ChatTemplate, Message
from edgekit.bundle.text import ChatFormat, MessageRule, Place, Trim
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit_converters.pipeline.template_marks import marks_in
from edgekit_converters.targets.chat.portable_prompt import DATE, render

#: A template that looks for more texts than this gets no format, and further switches are refused.
_MOST_MARKS, _MOST_SWITCHES = 100, 4

#: These private-use characters stand for a content, and enclose a date's pattern.
_STAND_IN, _DATE_EDGE = "\ue000", "\ue001"
_OPEN, _CLOSE = "<think>", "</think>"
_ROLES = "system", "user", "assistant"
_MESSAGE_PLACES: tuple[Place, ...] = "system", "user", "after_system", "assistant"
_PADDED = "  spaces around \n", "\n \nlines around\n \n", "\tHello "
_BLANK = "", " \n"
_REASONED = f"{_OPEN}\nLet me see.\n{_CLOSE}\n\n Four. \n", f"So {_OPEN}a{_CLOSE}b{_CLOSE}\nFour."
_ORDINARY = "Hello", 'two\n\nparagraphs, <b>&</b> "quotes" {{ braces }} \\ é 語'


@dataclass(frozen=True)
class _Evidence:
    """A template, as it renders when the system message holds ``switch``."""

    template: ChatTemplate
    switch: str = ""

    def render(self, messages: Sequence[Message], time: str = "{}") -> str:
        if self.switch:
            system = "".join(m["content"] for m in messages if m["role"] == "system")
            turns = [message for message in messages if message["role"] != "system"]
            messages = [{"role": "system", "content": self.switch + system}, *turns]
        return self.template.render(messages, time=time)

    def confirms(
        self, chat: ChatFormat, conversations: Iterable[list[Any]], image_token: str = ""
    ) -> bool:
        """Returns whether the format writes each conversation as the template does, or refuses."""
        for messages in conversations:
            try:
                ours = render(chat, messages, str, image_token)
            except InputError:
                continue
            try:
                if ours != self.render(messages):
                    return False
            except InputError:
                return False
        return True


def derive(template: ChatTemplate, image_token: str = "") -> ChatFormat | None:
    """Returns the format that gives the template's text on every probe conversation, if there is
    one.
    """
    if len(marks_in(template.source)) > _MOST_MARKS:
        return None
    return _derived(_Evidence(template), image_token)


def thinking_variants(template: ChatTemplate, image_token: str = "") -> dict[str, ChatFormat]:
    """Returns the formats of a template that has the variable ``enable_thinking``."""
    formats = {
        name: derive(template.given({"enable_thinking": is_on}), image_token)
        for name, is_on in (("thinking", True), ("no_thinking", False))
    }
    return {name: chat for name, chat in formats.items() if chat}


def _derived(evidence: _Evidence, image_token: str) -> ChatFormat | None:
    for separators in _separators(evidence):
        chat = _with_rules(separators, evidence, image_token)
        if chat is None or not evidence.confirms(chat, _mixed()):
            continue
        ends = ("", " ", "\n") if image_token else ()
        for pictured in (changed(chat, dropped_before_picture=end) for end in ends):
            if evidence.confirms(pictured, _mixed(pictures=True), image_token):
                return pictured
        return chat
    return None


def _separators(evidence: _Evidence) -> Iterator[ChatFormat]:
    """Yields the template's separators with a system message, and then without one."""

    def between(roles: str, order: str = "") -> list[str] | None:
        """Returns nothing unless each message appears once, and in this order."""
        names = roles.split()
        messages = [
            {"role": r, "content": f"{_STAND_IN}{n}{_STAND_IN}"} for n, r in enumerate(names)
        ]
        try:
            pieces = re.split(f"{_STAND_IN}(\\d){_STAND_IN}", evidence.render(messages, DATE))
        except InputError:
            return None
        return pieces[::2] if "".join(pieces[1::2]) == (order or "0123"[: len(names)]) else []

    alone, turns = between("user"), between("user assistant user")
    if not alone or turns == []:
        return
    system = between("system user")
    moved = between("system user assistant user", order="1203")
    chat = ChatFormat(
        start_to_system=None,
        system_to_user=None,
        start_to_user=alone[0],
        user_to_assistant=turns[1] if turns else None,
        assistant_to_user=turns[2] if turns else None,
        user_to_reply=alone[1],
        date_format=_date_format(evidence),
    )
    if system:
        separators = {"start_to_system": system[0], "system_to_user": system[1]}
        yield changed(chat, **separators, assistant_to_system=moved[2] if moved else None)
    yield chat


def _date_format(evidence: _Evidence) -> str | None:
    """Returns the pattern of the first date that the template writes."""
    for roles in (["user"], ["system", "user"]):
        messages = [{"role": role, "content": _STAND_IN} for role in roles]
        with suppress(InputError):
            _, *dated = evidence.render(messages, f"{_DATE_EDGE}{{}}{_DATE_EDGE}").split(_DATE_EDGE)
            if dated:
                return dated[0]
    return None


def _with_rules(chat: ChatFormat, evidence: _Evidence, image_token: str) -> ChatFormat | None:
    """Adds what the template does to a content in each place, if that can be said."""
    chat = changed(chat, rules={place: MessageRule() for place in get_args(Place)})
    for place in _MESSAGE_PLACES:
        if not (trimming := _first_confirmed(_trims(chat, place), evidence, place, _PADDED)):
            return None
        chat = _with_blanks(trimming, evidence, place)
    cutting = _trims(changed(chat, reasoning_end=_CLOSE), "after_reasoning")
    chat = _first_confirmed([chat, *cutting], evidence, "assistant", _REASONED) or chat
    for place in _MESSAGE_PLACES:
        chat = _with_marks(chat, evidence, place, image_token)
    return _shortened(chat)


def _trims(chat: ChatFormat, place: Place) -> Iterator[ChatFormat]:
    for start, end in product(get_args(Trim), repeat=2):
        yield _ruled(chat, place, trims_start=start, trims_end=end)


def _with_blanks(chat: ChatFormat, evidence: _Evidence, place: Place) -> ChatFormat:
    if evidence.confirms(chat, _placed(chat, place, _BLANK)):
        return chat
    refusing = _ruled(chat, place, refuses_blank=True)
    if place != "system":
        return refusing
    messages = [{"role": "system", "content": ""}, {"role": "user", "content": _STAND_IN}]
    try:
        opening = evidence.render(messages, DATE).partition(_STAND_IN)[0]
    except InputError:
        return refusing
    guesses = (changed(guess, start_past_empty_system=opening) for guess in (chat, refusing))
    return _first_confirmed(guesses, evidence, place, _BLANK) or refusing


def _with_marks(
    chat: ChatFormat, evidence: _Evidence, place: Place, image_token: str
) -> ChatFormat:
    """Makes a switch or a refusal of each text that the template treats specially."""
    for mark in dict.fromkeys([*marks_in(evidence.template.source), _CLOSE]):
        texts = [mark, f"{mark} Hi", f"Hi {mark}", f"a {mark}\n\nb {mark} c"]
        texts += _REASONED if mark == _CLOSE else ()
        if mark == evidence.switch or evidence.confirms(chat, _placed(chat, place, texts)):
            continue
        may_switch = place == "system" and not evidence.switch
        if may_switch and len(chat.switches) < _MOST_SWITCHES:
            switched = _derived(_Evidence(evidence.template, mark), image_token)
            if switched and switched.start_to_system is not None:
                switching = changed(chat, switches={**chat.switches, mark: switched})
                if evidence.confirms(switching, _placed(chat, place, texts)):
                    chat = switching
                    continue
        chat = _ruled(chat, place, refused_marks=[*chat.rules[place].refused_marks, mark])
    return chat


def _shortened(chat: ChatFormat) -> ChatFormat:
    """Keeps only the rules that say more than ``trimmed_roles`` does."""
    trimmed = [
        role
        for role, rule in chat.rules.items()
        if role in _ROLES and rule.trims_start == rule.trims_end == "spaces"
    ]
    short = changed(chat, trimmed_roles=trimmed, rules={})
    unused = {
        "after_system": chat.system_to_user is None,
        "after_reasoning": not chat.reasoning_end,
    }
    for place, rule in chat.rules.items():
        if not unused.get(place) and rule != short.rule_for(place):
            short = changed(short, rules={**short.rules, place: rule})
    return short


def _ruled(chat: ChatFormat, place: Place, **fields: Any) -> ChatFormat:
    return changed(chat, rules={**chat.rules, place: changed(chat.rules[place], **fields)})


def _first_confirmed(
    guesses: Iterable[ChatFormat], evidence: _Evidence, place: Place, texts: Sequence[str]
) -> ChatFormat | None:
    return next((c for c in guesses if evidence.confirms(c, _placed(c, place, texts))), None)


def _placed(chat: ChatFormat, place: Place, texts: Sequence[str]) -> Iterator[list[Message]]:
    """Yields conversations that have each text in this place, and a stand-in in the others."""
    turns = ["user", "assistant"] * (0 if chat.assistant_to_user is None else 2) + ["user"]
    with_system = ["system", *turns]
    with_system[1 if chat.assistant_to_system is None else -1] = "after_system"
    for places, text in product((["user"], ["system", "after_system"], turns, with_system), texts):
        if place in places:
            yield [
                {
                    "role": "user" if other == "after_system" else other,
                    "content": text if other == place else _STAND_IN,
                }
                for other in places
            ]


def _mixed(*, pictures: bool = False) -> Iterator[list[Message]]:
    """Yields conversations of every length, with each kind of text in each message."""
    texts = *_ORDINARY, _PADDED[0], _BLANK[0], _REASONED[0], _PADDED[1]
    for opening, turns, shift in product(([], ["system"]), range(4), range(len(texts))):
        messages: list[Message] = []
        for index, role in enumerate([*opening, *["user", "assistant"] * turns, "user"], shift):
            content: Any = texts[index % len(texts)]
            if pictures and role == "user" and (count := index % 3):
                content = [*[{"type": "image"}] * count, {"type": "text", "text": content}]
            messages.append({"role": role, "content": content})
        yield messages
