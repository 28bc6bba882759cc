"""Running a target in this folder under libFuzzer. ``FUZZ_RUNS=1000000`` makes a long run."""

import os
import subprocess
from pathlib import Path

from tests.support import sanitizers

_FOLDER = Path(__file__).parent
#: The tokens of harness.c that are not one byte.
_WORDS = "<think>", "</think>", "<call>", "<|q|>", "<|end|>", '": "', '", "', "\n\n", " a"
_FIRST_WORD = 0xF5


def tokens_of(text):
    """Returns a text as tokens of the harness's vocabulary, one in each byte."""
    tokens = text.encode()
    for token, word in enumerate(_WORDS, _FIRST_WORD):
        tokens = tokens.replace(word.encode(), bytes([token]))
    return tokens


def _is_not_mocked(source):
    return source.stem != "no_crate"


def fuzz(target, seeds, folder, *, runs):
    """Mutates the seeds, in the same way each time. A finding's input stays in ``folder``."""
    sources = _FOLDER / "harness.c", _FOLDER / f"{target}.c"
    fuzzer = sanitizers.link(folder / target, "-fsanitize=fuzzer", *sources, uses=_is_not_mocked)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    options = "-seed=1", f"-runs={os.environ.get('FUZZ_RUNS', runs)}", "-timeout=60", "-verbosity=0"
    # libFuzzer reads the peak that it inherits from this process, so only allocations are limited.
    options += "-rss_limit_mb=0", "-malloc_limit_mb=2048"
    done = subprocess.run([fuzzer, *options, corpus], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
