"""Runtimes to lend the native session. They hide their caches, and run on a made-up clock."""

from pathlib import Path

from edgekit.binding.libraries import Libraries
from edgekit.binding.library import Role
from edgekit.binding.model import options_for
from edgekit.bundle.folder import open_bundle
from edgekit.llm.loading import open_decoder
from edgekit.llm.session import Session
from tests.support import tiny


class Paced:
    """A call takes ``step_s``, and ``each_s`` more for each token after the first."""

    processor, caches, states = "cpu", (), ()

    def __init__(self, chunk=16, step_s=1, each_s=0):
        self.chunk, self._step_s, self._each_s = chunk, step_s, each_s
        self.calls, self.spent_s = [], 0

    @property
    def fed(self):
        return list(map(len, self.calls))

    def compute(self, inputs, first_slot, output, is_cancelled):
        self.calls.append(inputs.tolist())
        self.fill(self.calls[-1], first_slot, output)
        self.spent_s += (seconds := self._step_s + self._each_s * (len(inputs) - 1))
        return seconds


class Hidden(Paced):
    """A bundle's real decoder."""

    def __init__(self, bundle, **pace):
        super().__init__(**pace)
        self._decoder = open_decoder(open_bundle(bundle).decoder, threads=1)

    def fill(self, ids, first_slot, output):
        self._decoder.truncate(first_slot)
        logits = self._decoder.extend(ids, logits=len(output))
        output[...] = logits.reshape(output.shape)


class Scripted(Paced):
    """A runtime whose logits are a function of the ids so far."""

    def __init__(self, logits_after, **pace):
        super().__init__(**pace)
        self._logits_after, self._ids = logits_after, []

    def fill(self, ids, first_slot, output):
        self._ids[first_slot:] = ids
        for back, row in enumerate(output[::-1]):
            row[...] = self._logits_after(self._ids[: len(self._ids) - back])


def lent_session(decoder, draft=None, vocab_size=tiny.VOCAB, context=256, **settings):
    sizes = {"context_length": context, "max_context_length": context, "chunk": 16}
    manifest = {
        "task": "text",
        "text": {"vocab_size": vocab_size, "vocab_sha256": "", **sizes},
        "parts": [{"name": "decoder", "runtime": "lent"}],
        "plans": {"decode": [{"part": "decoder"}]},
    }
    options = options_for(manifest, settings, draft=draft and (Path(), manifest))
    session = Session(Path(), manifest, Libraries(None), options)
    session.attach(Role.DECODER, decoder)
    if draft:
        session.attach(Role.DRAFT, draft)
    return session
