"""Making a random model mean a text, so that a test sees what a grammar lets it write."""

from unittest.mock import patch


def steered(model, meant, prompt="Hi", **options):
    """Returns the reply of a model that prefers whatever token goes on with ``meant``."""
    prompter, cache = model._prompter, model._session.cache
    start = len(model.generate(prompt, **options | {"max_tokens": 0}).prompt_token_ids)
    spellings = [prompter.vocabulary.bytes_of(token) for token in range(prompter.vocab_size)]
    computed, whole = cache.logits, meant.encode()

    def logits(ids, *arguments, **more):
        rows = computed(ids, *arguments, **more).copy()
        said = b"".join(spellings[token] for token in ids[start:])
        rest = whole.removeprefix(said) if whole.startswith(said) else b""
        for token, spelling in enumerate(spellings):
            if spelling and rest.startswith(spelling):
                rows[-1, token] += 1000 * (1 + len(spelling))
        rows[-1, list(prompter.stop_ids)] += 500
        return rows

    with patch.object(cache, "logits", logits):
        return model.generate(prompt, **{"max_tokens": len(whole) + 20} | options)


def allows(model, text, **options):
    reply = steered(model, text, **options)
    return (reply.text, reply.finish_reason) == (text, "stop")
