"""Counting the tokens that a model's decoder is really given."""

from contextlib import contextmanager


def session_of(model):
    return model._session


@contextmanager
def counting_tokens(model):
    """Gives a list, which at the end of the block gets the number of tokens computed in it."""

    def computed():
        return session_of(model).run("status", {})["computed_tokens"][0]

    counts, before = [], computed()
    yield counts
    counts.append(computed() - before)
