"""A whole reply as one grammar in llguidance's dialect of Lark: its reasoning, and its answer."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

from edgekit.errors import InputError
from edgekit.llm.constraints.schemas import MAX_CHARACTERS, Schema, check_schema, grammar_of
from edgekit.llm.reasoning import Tags

ANY_TEXT = "/(?s:.*)/"

_GBNF_RULE = re.compile(r"^\s*root\s*::=", re.MULTILINE)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class Grammar:
    """It collects rules. Each method returns an expression that stands for what it added."""

    def __init__(self, tokenizer: Any, special_ids: Mapping[str, int]) -> None:
        """``special_ids`` has the tokens that no text matches, by their spelling."""
        self._library = import_module("llguidance")
        self._tokenizer = tokenizer
        self._special_ids = special_ids
        self._rules: list[str] = []
        self._inner: list[dict[str, Any]] = []

    def definition(self, start: str) -> str:
        main = {"name": "reply", "lark_grammar": "\n".join([f"start: {start}", *self._rules])}
        return json.dumps({"grammars": [main, *self._inner]})

    def rule(self, expression: str, attributes: str = "") -> str:
        self._rules.append(f"{(name := f'rule_{len(self._rules)}')}{attributes}: {expression}")
        return name

    def terminal(self, expression: str) -> str:
        self._rules.append(f"{(name := f'TEXT_{len(self._rules)}')}: {expression}")
        return name

    @cached_property
    def _special(self) -> re.Pattern[str]:
        longest_first = sorted(self._special_ids, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def literal(self, markup: str) -> str:
        """Matches a format's own text, in which a special token's spelling is that token."""
        pieces = filter(None, self._special.split(markup))
        ids = self._special_ids
        return " ".join(f"<[{ids[p]}]>" if p in ids else quoted(p) for p in pieces) or '""'

    def text_without(self, *spellings: str) -> str:
        found = " | ".join(map(quoted, spellings))
        return self.terminal(f"{ANY_TEXT} & ~({ANY_TEXT} ({found}) {ANY_TEXT})")

    def text_through(self, markup: str) -> str:
        """Matches any text, and then the first place where ``markup`` comes."""
        first, *rest = filter(None, self._special.split(markup))
        if first in self._special_ids:
            return f"{self.text_without(first)} {self.literal(markup)}"
        lazy = self.rule(f"{ANY_TEXT} {quoted(first)}", "[lazy]")
        return f"{lazy} {self.literal(''.join(rest))}"

    def json(self, schema: Schema, name: str) -> str:
        self.check(schema, name)
        return self._nested(grammar_of(schema))

    def check(self, schema: Schema, name: str) -> None:
        check_schema(schema, name, self._fault_of)

    def regex(self, pattern: str) -> str:
        _check_size(pattern, "`regex=`")
        try:
            re.compile(pattern)  # Its messages have a position.
        except (re.error, RecursionError, OverflowError) as error:
            if "bad escape \\p" not in str(error):
                raise InputError(f"`regex=` is not valid: {error}.") from error
        # The whole reply matches anyway, and the library knows no anchors.
        bare = re.sub(r"(?<!\\)\$$", "", pattern.removeprefix("^"))
        return self._checked(f"start: /{self._library.regex_to_lark(bare, 'd')}/", "`regex=`")

    def given(self, text: str) -> str:
        """Takes a grammar in Lark, or in llama.cpp's GBNF."""
        _check_size(text, "`grammar=`")
        if _GBNF_RULE.search(text):
            try:
                text = import_module("llguidance.gbnf_to_lark").gbnf_to_lark(text)
            except Exception as error:  # The library raises the bare base class.
                raise InputError(f"`grammar=` is not valid GBNF: {str(error)[:300]}") from error
        return self._checked(text, "`grammar=`")

    def after_reasoning(self, answer: str, tags: Tags, *, is_open: bool) -> str:
        """Lets the model reason first. ``is_open`` says that its prompt has begun to."""
        rest = f"{self.text_through(tags.close)} /\\n{{0,2}}/ ({answer})"
        return rest if is_open else f"{self.literal(tags.open)} {rest} | {answer}"

    def _checked(self, lark: str, name: str) -> str:
        if fault := self._fault_of({"lark_grammar": lark}):
            raise InputError(f"{name} cannot be enforced: {fault}.")
        return self._nested({"lark_grammar": lark})

    def _nested(self, grammar: dict[str, Any]) -> str:
        self._inner.append({"name": (name := f"inner_{len(self._inner)}"), **grammar})
        return f"@{name}"

    def _fault_of(self, grammar: dict[str, Any]) -> str:
        """A warning counts too: it says that something would be ignored."""
        validate = self._library.LLMatcher.validate_grammar_with_warnings
        _, messages = validate(json.dumps({"grammars": [grammar]}), self._tokenizer)
        return str(messages[0].strip().split("\n")[0][:300].rstrip(".")) if messages else ""


def _check_size(text: str, name: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
