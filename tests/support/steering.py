"""Making a model mean a text, so that a test sees what a grammar lets it write."""

from weakref import WeakKeyDictionary

from benchmarks.outside.steering import SteeredSession
from edgekit.llm.arguments import request_of
from edgekit.tasks.text import TextModel

_TWINS = WeakKeyDictionary()


def steered(model, meant, prompt="Hi", **options):
    """Returns the reply of a model like this one that prefers whatever goes on with ``meant``."""
    if model not in _TWINS:
        text, tokenizer = model._text.model_dump(mode="json"), model._session.libraries.tokenizer
        _TWINS[model] = SteeredSession(text, tokenizer, context=model.context_length)
    options = {"max_tokens": len(meant.encode()) + 20} | options
    _TWINS[model].mean_text(meant, request_of(prompt, options))
    return TextModel(_TWINS[model], model._text).generate(prompt, **options)


def allows(model, text, **options):
    reply = steered(model, text, **options)
    return (reply.text, reply.finish_reason) == (text, "stop")
