"""The one loop that generates tokens. Replies, the server and the timed runner all use it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import Event

from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.errors import Cancelled
from edgekit.llm.decoders.chunked import Decoder, Saved
from edgekit.llm.decoders.prefix_cache import PrefixCache, shared_length
from edgekit.llm.reuse import COMMON, EarlierSequence, Origin, reusable_lengths
from edgekit.llm.sampling import GREEDY, Sampler
from edgekit.llm.speculation import Speculator
from edgekit.llm.states.pool import PrefixPool


@dataclass(frozen=True)
class EncodedPrompt:
    ids: list[int]
    #: The ids, but with a negative key wherever an embedding takes a token's place.
    keys: list[int]
    #: Gives the embeddings that a negative key stands for, such as those of a picture's tile.
    embed: Callable[[int], Array] | None = None
    origin: Origin = COMMON
    #: Says how many tokens at the prompt's start depend on nothing but its first so many messages.
    tokens_of_messages: Callable[[int], int] = lambda count: 0

    @staticmethod
    def of(ids: list[int]) -> "EncodedPrompt":
        return EncodedPrompt(ids, ids)


class Session:
    """A session owns a decoder's sequence: it reuses the cache, samples, and checks guesses."""

    def __init__(
        self,
        decoder: Decoder,
        speculator: Speculator | None = None,
        longest_reply: int | None = None,
    ) -> None:
        self.decoder, self.cache = decoder, PrefixCache(decoder)
        self._speculator = speculator or Speculator(())
        self._longest_reply = longest_reply or decoder.capacity
        #: Calls from several threads take turns on this.
        self.lock = ModelLock(recover=self.reset)
        #: The instruction set in use, if the decoder runs on edgekit's own engine.
        self.kernels: str | None = None
        self.pool: PrefixPool | None = None
        #: Where the decoder's sequence came from, and how many of its tokens were the prompt.
        self._origin, self.prompt_length = COMMON, 0

    @property
    def near_ties_may_differ(self) -> bool:
        """Other runtimes round differently when they check several guesses at once."""
        return self._speculator.guesses and self.kernels is None

    def tokens(
        self,
        prompt: EncodedPrompt,
        max_tokens: int | None,
        sampler: Sampler | None = None,
        cancel: Event | None = None,
    ) -> Iterator[tuple[int, int]]:
        """Yields each new token, and how many tokens before it had been evicted.

        A token is picked as if there were no guesses. A right guess only saves a step.
        """
        sampler, speculator = sampler or Sampler(GREEDY), self._speculator
        with self.lock:
            cached = self.cache.keys
        # Every step compares the keys with the cache's, which is fast where they are its objects.
        shared = shared_length(prompt.keys, cached)
        ids, keys = list(prompt.ids), cached[:shared] + prompt.keys[shared:]
        longest = self._longest_reply if max_tokens is None else max_tokens
        end = min(self.decoder.capacity, len(ids) + longest)
        while len(ids) < end:
            # Each step names its whole sequence, so streams that interleave stay right.
            with self.lock:
                if self._origin is not prompt.origin:
                    self.prepare(prompt)
                room = self.cache.room_after(keys)
                step = speculator.propose(ids, min(room, end - len(ids) - 1))
                start_s, tokens = speculator.clock(), []
                guessed = keys + step.tokens if step.tokens else keys
                rows = self.cache.logits(
                    guessed, rows=1 + len(step.tokens), cancel=cancel, embed=prompt.embed
                )
                seconds, evicted = speculator.clock() - start_s, self.decoder.evicted
                for row, guess in zip(rows, [*step.tokens, None], strict=True):
                    tokens.append(sampler.pick(row, ids))
                    ids.append(tokens[-1])
                    if tokens[-1] != guess or sampler.has_ended:
                        break
                if room >= 0:
                    speculator.learn(step, tokens, seconds)
            forced = sampler.forced(end - len(ids))  # The next step computes them at once.
            ids += forced
            tokens += forced
            keys += tokens
            for token in tokens:
                if cancel and cancel.is_set():
                    raise Cancelled
                yield token, evicted

    def prepare(self, prompt: EncodedPrompt) -> int:
        """Gives the decoder all that a prompt may reuse, and returns the tokens that this saves."""
        with self.lock:
            live = EarlierSequence(self.cache.keys, self._origin, self.decoder.resumes_at)
            earlier = [live, *(self.pool.sequences if self.pool else ())]
            length, *pooled = reusable_lengths(
                prompt.keys, prompt.origin, earlier, prompt.tokens_of_messages
            )
            self._speculator.forget(kept=length)
            if self.pool:
                length = self.pool.exchange(live, length, pooled) or length
            self.cache.truncate(length)
            self._origin, self.prompt_length = prompt.origin, len(prompt.keys)
            return length

    def logits(self, ids: list[int], rows: int = 1) -> Array:
        """Returns the logits after the last ``rows`` of some token ids of the common origin."""
        with self.lock:
            if self._origin is not COMMON:
                self.prepare(EncodedPrompt.of(ids))
            self.prompt_length = len(ids)
            return self.cache.logits(ids, rows=rows)

    def restore(self, ids: list[int], saved: Saved) -> None:
        """Makes a saved state the decoder's sequence."""
        with self.lock:
            self.cache.restore(ids, saved)
            self._speculator.forget()
            self._origin, self.prompt_length = COMMON, min(saved.snapshots, default=0) + 1

    def reset(self) -> None:
        """Forgets every cached token, the draft's too."""
        with self.lock:
            self.cache.clear()
            if self.pool:
                self.pool.clear()
            self._speculator.forget()
