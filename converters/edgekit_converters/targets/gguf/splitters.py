"""Which of llama.cpp's rules for splitting text into words is a tokenizer's own.

A GGUF file names its rule. Two rules can agree on a great deal of text and differ on some, so the
choice follows the tokenizer's pattern, and the probe only confirms it.
"""

from typing import Any

#: Model-written. Digits of several scripts, contractions, letter case, and runs of white space.
PROBE = (
    "In 1999, 1234567 of them paid 3.50 each; THEY'RE sure, it's O'Neil'S. "
    "２０２４年１０月 １２３４５ ١٢٣٤ १२३४ ⅠⅡ ½ ²³ x1y22z333 1,000,000 "  # noqa: RUF001
    "camelCaseName HTTPServer snake_case a/b/\nc ...\n\n!?\r\n\tTab  two   three \n \n(end) "
    "नमस्ते สวัสดี 한국어 こんにちは、世界。 🙂👍🏽 €5 a\xa0b"
)
_IN_THREES, _BY_CASE, _AFTER_ANY_SIGN = r"\p{N}{1,3}", r"\p{Lu}", r"\p{N}]?"
#: The pieces that a pattern must have, and the rules that then fit. The first match counts.
_RULES: list[tuple[tuple[str, ...], list[str]]] = [
    ((_BY_CASE, r"(?:\p{N}{3})*"), ["tekken-num3"]),
    ((_BY_CASE, r"(?:\d{3})*"), ["tiny_aya"]),
    ((_BY_CASE, _IN_THREES), ["gpt-4o"]),
    ((_BY_CASE, "'s|'t"), ["youtu"]),
    ((_BY_CASE,), ["tekken"]),
    ((_AFTER_ANY_SIGN, r"\s{512}"), ["jais-2"]),
    ((_AFTER_ANY_SIGN, _IN_THREES, r"|\p{N}+|"), ["minicpm5"]),
    # These two differ only in whether a whole word skips the merges.
    ((_AFTER_ANY_SIGN, _IN_THREES), ["llama-bpe", "smaug-bpe"]),
    ((_AFTER_ANY_SIGN, r"[\p{L}\p{M}]+"), ["qwen35"]),
    ((_AFTER_ANY_SIGN, r"\p{L}\p{M}*"), ["exaone-moe"]),
    ((_AFTER_ANY_SIGN, r"[^\s\p{L}\p{N}\r\n]+"), ["seed-coder"]),
    ((_AFTER_ANY_SIGN, r"|\s*[\r\n]|"), ["bailingmoe"]),
    ((_AFTER_ANY_SIGN,), ["qwen2"]),
    ((r" ?[^(\s|.,!?",), ["poro-chat", "viking"]),
    ((r"(\d{3})+",), ["superbpe"]),
]


def splitters_for(pre_tokenizer: dict[str, Any]) -> list[str]:
    """Returns llama.cpp's names of the rules that fit the ``pre_tokenizer`` of a
    ``tokenizer.json``.
    """
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    pattern = " ".join(step.get("pattern", {}).get("Regex", "") for step in steps)
    if not pattern.strip():
        return ["smollm" if any(step.get("individual_digits") for step in steps) else "gpt-2"]
    fitting = (names for pieces, names in _RULES if all(piece in pattern for piece in pieces))
    others = ["gpt-2", "smollm", "deepseek-v3", "deepseek-llm", "deepseek-coder", "falcon"]
    return next(fitting, others)
