"""A chat template that gives our prompts in the vendors' runners too.

Their Jinja differs from transformers' in white space and in what is defined. LiteRT-LM also gives
each content as a list of parts, at which a checkpoint's own template fails, or drops the question
in silence. So the template is written anew from the chat format, in the plainest Jinja.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from edgekit.binding.chat import Chat
from edgekit.bundle.text import ChatFormat, Place, Text
from edgekit_converters.targets.chat.portable_prompt import DATE, TRIMMED

_TEXT_OF = (
    "{%- macro text_of(content) -%}{%- if content is string -%}{{- content -}}{%- else -%}"
    "{%- for part in content -%}{{- part['text'] -}}{%- endfor -%}{%- endif -%}{%- endmacro -%}"
)
#: Goes before a checkpoint's own template, where no chat format describes that.
_PLAIN_MESSAGES = (
    "{%- set plain = namespace(messages=[]) -%}{%- for message in messages -%}"
    "{%- set plain.messages = plain.messages"
    " + [{'role': message['role'], 'content': text_of(message['content'])}] -%}"
    "{%- endfor -%}{%- set messages = plain.messages -%}"
)
_CONTENTS = "{%- for message in messages -%}{{- text_of(message['content']) -}}{%- endfor -%}"
_FINDS_SYSTEM = (
    "{%- set has_system = messages | length > 0 and messages[0]['role'] == 'system' -%}"
    "{%- set system = text_of(messages[0]['content']) if has_system else '' -%}"
)
_VARIANTS = {
    "thinking": "enable_thinking is defined and enable_thinking",
    "no_thinking": "enable_thinking is defined and not enable_thinking",
}


def portable_template(text: Text, chat: Chat | None, with_tools: str = "") -> str:
    """``with_tools`` renders a conversation that has tools, which a chat format cannot describe."""
    usual = text.chat_format
    if chat is None:
        body = _CONTENTS
    elif usual is None or (chat.takes_system and usual.start_to_system is None):
        tokens = text.special_tokens.items()
        named = "".join(f"{{%- set {name} = {_literal(token)} -%}}" for name, token in tokens)
        tools = _first_of({"tools": "" if with_tools else _refusal("tools")}, _PLAIN_MESSAGES)
        return f"{_TEXT_OF}{named}{tools}{text.chat_template}"
    else:
        variants = {
            _VARIANTS[name]: _Writer(variant, chat).switched()
            for name, variant in text.chat_variants.items()
            if variant != usual
        }
        body = _FINDS_SYSTEM + _first_of(variants, _Writer(usual, chat).switched())
    return _TEXT_OF + _first_of({"tools": with_tools or _refusal("tools")}, body)


@dataclass(frozen=True)
class _Writer:
    """Writes the Jinja of one format, which does what ``portable_prompt.render`` does."""

    format: ChatFormat
    chat: Chat

    def switched(self) -> str:
        cases = {
            _holds("system", mark): (
                f"{{%- set system = system.split({_literal(mark)}) | join('') -%}}"
                + _Writer(switched, self.chat)._conversation()
            )
            for mark, switched in self.format.switches.items()
        }
        return _first_of(cases, self._conversation())

    def _conversation(self) -> str:
        ending, next_turn = self._after_reply()
        systems, users = self._around_system(ending)
        users["loop.first"] = self._question(self.format.start_to_user)
        reply = self._separator(self.format.user_to_assistant) + self._content("assistant")
        roles = {
            "message['role'] == 'system' and loop.first": _first_of(systems, self._system()),
            "message['role'] == 'user'": _first_of(users, self._question(next_turn)),
            "message['role'] in ['assistant', 'model']": reply + self._separator(ending),
        }
        return "".join(
            [
                "{%- for message in messages -%}{%- set text = text_of(message['content']) -%}",
                _first_of(roles, _refusal("such turn")),
                "{%- endfor -%}",
                _first_of(
                    {"add_generation_prompt": self._separator(self.format.user_to_reply)}, ""
                ),
            ]
        )

    def _around_system(self, ending: str) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the cases that a system message makes: for itself, and for a user's message."""
        format, follows = self.format, "has_system and loop.index0 == 1"
        systems, users = {}, {}
        instructed = self._separator(format.system_to_user) + self._content("after_system")
        if format.start_past_empty_system is not None:
            systems[is_empty := f"{self._trimmed('system', 'system')} == ''"] = ""
            users[f"{follows} and {is_empty}"] = self._question(format.start_past_empty_system)
        if format.assistant_to_system is not None:
            systems[is_moved := "messages | length > 2"] = ""
            users[f"{follows} and {is_moved}"] = self._question(format.start_to_user)
            users[f"has_system and loop.last and {is_moved}"] = (
                self._separator(format.assistant_to_system.removeprefix(ending))
                + self._content("system", "system")
                + instructed
            )
        return systems, users | {follows: instructed}

    def _system(self) -> str:
        if self.format.start_to_system is None:
            return _refusal("system message")
        return self._separator(self.format.start_to_system) + self._content("system", "system")

    def _question(self, separator: str) -> str:
        return self._separator(separator) + self._content("user")

    def _after_reply(self) -> tuple[str, str]:
        """Splits the separator after a reply into what the model itself writes, and the rest.

        LiteRT-LM feeds the model only what a new turn adds to the rendered history. So a reply is
        rendered with the first part, and the second belongs to the next turn.
        """
        separator = self.format.assistant_to_user or ""
        end = self.chat.end_text or self.chat.end_spelling or ""
        sampled = separator.index(end) + len(end) if end in separator else 0
        return separator[:sampled], separator[sampled:]

    def _separator(self, separator: str | None) -> str:
        if separator is None:
            return _refusal("such turn")
        pieces = separator.split(DATE) if self.format.date_format else [separator]
        today = f" ~ strftime_now({_literal(self.format.date_format or '')}) ~ "
        return f"{{{{- {today.join(map(_literal, pieces))} -}}}}"

    def _content(self, place: Place, text: str = "text") -> str:
        rule, value = self.format.rule_for(place), self._trimmed(place, text)
        refusals = {
            _holds(text, mark): _refusal(f"message that holds {mark}")
            for mark in rule.refused_marks
        }
        if rule.refuses_blank:
            refusals[f"({value} | trim) == ''"] = _refusal("blank message")
        if place == "assistant":  # Runners give back whatever the model wrote, reasoning too.
            refusals = {}
        return _first_of(refusals, f"{{{{- {value} -}}}}")

    def _trimmed(self, place: Place, text: str) -> str:
        rule, value = self.format.rule_for(place), text
        for method, trim in (("lstrip", rule.trims_start), ("rstrip", rule.trims_end)):
            if (characters := TRIMMED[trim]) != "":
                value += f".{method}({_literal(characters) if characters else ''})"
        if place == "assistant" and self.format.reasoning_end:
            end = self.format.reasoning_end
            answer = self._trimmed("after_reasoning", f"({text}.split({_literal(end)}) | last)")
            return f"({answer} if {_holds(text, end)} else {value})"
        return value


def _first_of(cases: Mapping[str, str], otherwise: str) -> str:
    """Returns Jinja that renders the first case whose condition holds."""
    if not cases:
        return otherwise
    branches = "{%- el".join(f"if {condition} -%}}{case}" for condition, case in cases.items())
    return f"{{%- {branches}{{%- else -%}}{otherwise}{{%- endif -%}}"


def _holds(text: str, mark: str) -> str:
    """In GenAI, ``in`` never finds one text in another."""
    return f"({text}.split({_literal(mark)}) | list | length) > 1"


def _refusal(what: str) -> str:
    return f"{{{{- raise_exception({_literal(f'This chat template takes no {what}.')}) -}}}}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
