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


def splitters_for(pre_tokenizer: dict[str, Any]) -> list[str]:
    """Returns llama.cpp's names of the rules that fit the ``pre_tokenizer`` of a
    ``tokenizer.json``.
    """
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    pattern = " ".join(step.get("pattern", {}).get("Regex", "") for step in steps)
    by_digit = any(step.get("individual_digits") for step in steps)
    if not pattern.strip():
        return ["smollm" if by_digit else "gpt-2"]
    in_threes = r"\p{N}{1,3}" in pattern
    if r"\p{Lu}" in pattern:  # It also splits where the letter case changes.
        return ["gpt-4o" if in_threes else "tekken"]
    if r"\p{N}]?" in pattern:  # A word takes along any one sign before it.
        # The first two differ only in whether a whole word skips the merges.
        return ["llama-bpe", "smaug-bpe"] if in_threes else ["qwen2"]
    return ["gpt-2", "smollm", "deepseek-v3", "deepseek-llm", "deepseek-coder", "falcon"]
