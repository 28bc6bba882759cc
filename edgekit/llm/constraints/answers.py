"""What an answer is held to: a schema, a pattern or a grammar, each with its last check."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgekit.errors import InputError
from edgekit.llm.constraints import gbnf, lark
from edgekit.llm.constraints.checking import STRICT_JSON, Checker
from edgekit.llm.constraints.lark_limits import check_limits
from edgekit.llm.constraints.matching import Vocabulary
from edgekit.llm.constraints.notations import Notation
from edgekit.llm.constraints.patterns import linear_search, portable
from edgekit.llm.constraints.schemas import check_size, plain_schema
from edgekit.llm.constraints.values import Values
from edgekit.llm.prompts.tokenizer import check_unicode

#: The attributes of a rule in Lark whose effect depends on how a text is cut into tokens.
_ON_TOKENS = re.compile(r"[\[,] *(?:stop|max_tokens) *=")


@dataclass(frozen=True)
class Answer:
    #: The grammar that the answer's tokens follow, in Lark.
    lark: str
    #: Says why a whole text is not known to be such an answer, or nothing. It is ``None`` where
    #: that depends on the text's tokens, which only the grammar has seen.
    fault_of: Callable[[str], str] | None


def of_schema(given: Any, vocabulary: Vocabulary) -> Answer:
    name = "The JSON schema"
    checker, grammar = Checker(plain_schema(given, name), name), vocabulary.grammar()
    text = grammar.lark(Values(grammar, checker, Notation(), is_strict=True).whole())
    check_limits(text, name)

    def fault_of(answer: str) -> str:
        try:
            return checker.fault_of(STRICT_JSON.decode(answer))
        except (ValueError, RecursionError) as error:
            return f"it is not valid JSON: {error}"

    return Answer(text, fault_of)


def of_regex(pattern: str, vocabulary: Vocabulary) -> Answer:
    name = "`regex=`"
    _check_text(pattern, name)
    try:
        re.compile(pattern)  # Its messages have a position.
    except (re.error, RecursionError, OverflowError) as error:
        if not re.match(r"bad escape \\[pP]", str(error)):
            raise InputError(f"{name} is not valid: {error}.") from error
    pattern = portable(pattern, of_any_script=True)
    _check_enforceable(text := f"start: {lark.regex(pattern)}", name, vocabulary)
    # A long count of a large class is too much for the other engine.
    if (search := linear_search(rf"\A(?:{pattern})\z")) is None:
        return _parsed_afresh(text, vocabulary)
    return Answer(
        text, lambda a: "" if search.isinstance_python(a) else "the pattern does not match"
    )


def of_grammar(text: str, vocabulary: Vocabulary) -> Answer:
    """Takes a grammar in Lark, or in llama.cpp's GBNF."""
    name = "`grammar=`"
    _check_text(text, name)
    text = gbnf.as_lark(text) if gbnf.is_gbnf(text) else text
    _check_enforceable(text, name, vocabulary)
    return Answer(text, None) if _ON_TOKENS.search(text) else _parsed_afresh(text, vocabulary)


def _check_text(text: str, name: str) -> None:
    check_size(text, name)
    check_unicode(text)


def _check_enforceable(text: str, name: str, vocabulary: Vocabulary) -> None:
    check_limits(text, name, has_users_schemas=True)
    if fault := vocabulary.fault_of(text):
        raise InputError(f"{name} cannot be enforced: {fault}.")


def _parsed_afresh(text: str, vocabulary: Vocabulary) -> Answer:
    return Answer(text, lambda a: "" if vocabulary.matches(text, a) else "it does not match")
