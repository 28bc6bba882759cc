"""Questions about a grammar in llguidance's dialect of Lark, before any token follows it."""

import json
from functools import cache
from importlib import import_module
from typing import Any


def limits() -> Any:
    """Returns llguidance's limits on one step, with room for long lists and for GBNF."""
    return import_module("llguidance").LLParserLimits(
        max_items_in_row=50_000,
        step_max_items=5_000_000,
        initial_lexer_fuel=10_000_000,
        step_lexer_fuel=2_000_000,
        verbose_errors=False,
    )


def cause_in(message: str) -> str:
    """Returns the cause that one of the library's messages gives."""
    if "symbols.len()" in message:  # The library states this limit only as an assertion.
        return "it needs more than 65,000 rules"
    return message.strip().split("\n")[0][:300].rstrip(".")


def fault_of(lark: str, tokens: Any = None) -> str:
    """Says what is wrong with a grammar. A warning counts too, as something would be ignored."""
    validate = import_module("llguidance").LLMatcher.validate_grammar_with_warnings
    _, messages = validate(definition_of(lark), tokens, limits=limits())
    return cause_in(messages[0]) if messages else ""


def definition_of(lark: str) -> str:
    return json.dumps({"grammars": [{"lark_grammar": lark}]})


def regex(pattern: str) -> str:
    """Returns a pattern in Rust's syntax as a terminal's expression."""
    return f"/{import_module('llguidance').regex_to_lark(pattern or '(?:)', '')}/"


@cache
def _bytes() -> Any:
    return import_module("llguidance").LLTokenizer("byte")


def matches_nothing(terminal: str, definitions: str = "") -> bool:
    """Says whether a terminal's expression is known to match no text at all."""
    lark = f'start: EITHER\nEITHER: "a" | "b" ({terminal})\n{definitions}'
    matcher = import_module("llguidance").LLMatcher(_bytes(), lark, log_level=0, limits=limits())
    return not matcher.compute_logit_bias()[ord("b")] and not matcher.is_error()
