"""Counting the tokens that the CPU engine is really given."""

from contextlib import contextmanager
from unittest.mock import patch

from edgekit.native.binding import Program


@contextmanager
def counting_tokens():
    """Gives a list that gets the number of tokens of each run."""
    counts, run = [], Program.run

    def counted(self, inputs, output, tokens, first_slot=0):
        counts.append(tokens)
        run(self, inputs, output, tokens, first_slot)

    with patch.object(Program, "run", counted):
        yield counts
