"""The task ``text``: a language model that continues a text or answers messages."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any

from edgekit.binding.batch import Batch
from edgekit.binding.frames import Frame
from edgekit.binding.model import Job, Json, encoded
from edgekit.bundle.folder import Bundle
from edgekit.bundle.text import Text
from edgekit.bundle.vision import Tiling
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.arguments import Options, Prompt, Variable, request_of
from edgekit.llm.loading import open_session
from edgekit.llm.options import LoadOptions
from edgekit.llm.replies import Reply, Stream, reply_of
from edgekit.llm.session import Session
from edgekit.tasks import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from edgekit.vision.pictures import Picture


class TextModel:
    """A loaded language model. Calls from several threads take turns."""

    def __init__(self, session: Session, text: Text) -> None:
        self._session, self._text = session, text

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its reply can have together."""
        return self._session.context

    @property
    def takes_pictures(self) -> bool:
        return bool(self._text.tiling and self._text.chat_template)

    @property
    def template_variables(self) -> set[str]:
        """The names that the chat template reads, and that ``template_variables=`` may give."""
        chat = self._session.run("describe", {})["chat"]
        return set(chat["template_variables"] if chat else ())

    def token_bytes(self, token_id: int) -> bytes:
        """Returns what a token spells, which may be a part of a UTF-8 character."""
        result = self._session.run("token_bytes", {"ids": [token_id]})
        return bytes(result["bytes"][0])

    def generate(self, prompt: Prompt, **options: "Unpack[Options]") -> Reply:
        """Answers a user message, a list of messages, or token ids."""
        with self._session.lock:
            stream = self.stream(prompt, **options)
            for _ in stream:
                pass
        assert stream.reply is not None
        return stream.reply

    def stream(self, prompt: Prompt, **options: "Unpack[Options]") -> Stream:
        """Does what ``generate`` does, and gives the reply piece by piece.

        Bad input is refused here, before any piece.
        """
        request, pixels = self._asked(prompt, options)
        job = self._session.start(
            "generate", request, pictures=pixels, cancel=options.get("cancel")
        )
        return Stream(job, options.get("on_reasoning"), options.get("on_token"))

    def generate_many(self, prompts: Iterable[Prompt], **options: "Unpack[Options]") -> list[Reply]:
        """Answers several prompts together, each exactly as ``generate`` would.

        ``load``'s ``parallel`` of them run at once. A bad one is refused before any work.
        """
        if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
            raise InputError("generate_many takes a list of prompts. For one, use generate.")
        for name in ("on_token", "on_reasoning"):
            if options.get(name):
                raise InputError(f"`{name}=` could not tell the replies apart. Use stream.")

        asked = [self._asked(prompt, options) for prompt in prompts]
        replies = [{"request": request, "pictures": len(pixels)} for request, pixels in asked]
        work = {"pictures": [p for _, each in asked for p in each], "cancel": options.get("cancel")}
        result = self._session.run("many", {"kind": "generate", "replies": replies}, **work)
        return list(map(reply_of, result["replies"]))

    def chat(
        self,
        request: Mapping[str, Any],
        *,
        images: Sequence["Picture"] = (),
        on_chunk: Callable[[Json], object] | None = None,
        cancel: Event | None = None,
        client: str | None = None,
    ) -> Json:
        """Answers a request for a chat completion, in OpenAI's JSON as ``edgekit serve`` has it.

        ``on_chunk`` gets the chunks of a stream, unless the request's ``stream`` is false.
        The parts ``{"type": "image"}`` stand for ``images``. A server gives the caller's address
        as ``client``, which keeps the cached prompts of its clients apart.
        """
        with self._session.lock:
            return _whole(self._start_completion("chat", request, images, cancel, client), on_chunk)

    def complete(
        self,
        request: Mapping[str, Any],
        *,
        on_chunk: Callable[[Json], object] | None = None,
        cancel: Event | None = None,
        client: str | None = None,
    ) -> Json:
        """Does what ``chat`` does, for OpenAI's completions of raw text."""
        with self._session.lock:
            job = self._start_completion("completion", request, (), cancel, client)
            return _whole(job, on_chunk)

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """Returns float32 ``[len(token_ids), vocab]``, from the same graphs as generation."""
        ids = json.loads(encoded(token_ids, "A list of token ids"))
        return self._session.logits(ids, None if isinstance(ids, list) else 1)

    def clone(self) -> "TextModel":
        """Returns another conversation on the same weights, with all that this one has read."""
        return TextModel(self._session.clone(), self._text)

    def reset(self) -> None:
        """Forgets the cached prefix, so that the next call computes its whole prompt."""
        self._session.reset()

    def save_state(
        self,
        path: str | os.PathLike[str],
        prompt: Prompt | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_variables: Mapping[str, Variable] | None = None,
    ) -> int:
        """Saves what the model has read to a file, and returns the number of tokens.

        It first reads ``prompt``: token ids, raw text, or the opening of conversations, such as a
        system message. An opening is read as far as all of them will share it.
        """
        request = request_of(prompt, {"tools": tools, "template_variables": template_variables})
        return self._session.save_state(path, request)

    def load_state(self, path: str | os.PathLike[str]) -> int:
        """Makes a saved state the cached prefix, and returns its number of tokens."""
        return self._session.load_state(path)

    def _asked(self, prompt: Prompt, options: Options) -> tuple[Json, list[Frame]]:
        """Returns the request of one reply, and its pictures."""
        prompt, pictures = self._lifted(prompt, options)
        request = request_of(prompt, options)
        return request, self._decoded(pictures, request)

    # The server uses these two as well.

    def _start_completion(
        self,
        kind: str,
        request: Mapping[str, Any],
        images: Sequence["Picture"],
        cancel: Event | None,
        client: str | None,
    ) -> Job:
        work = {"pictures": self._decoded(images, request), "cancel": cancel, "client": client}
        return self._session.start(kind, request, **work)

    def _new_batch(self) -> Batch:
        return Batch(self._session)

    def _lifted(self, prompt: Any, options: Options) -> tuple[Any, list[Any]]:
        """Returns a prompt without its pictures and videos, and the pictures that they are."""
        given, video = options.get("images"), options.get("video")
        images = given if isinstance(given, list | tuple) else [] if given is None else [given]
        has_pictures = bool(images) or video is not None
        if has_pictures and isinstance(prompt, str) and not options.get("raw"):
            prompt = [{"role": "user", "content": prompt}]
        is_chat = isinstance(prompt, Sequence) and prompt and isinstance(prompt[0], Mapping)
        if not (has_pictures or (is_chat and self.takes_pictures)):
            return prompt, []
        tiling = self._tiling()
        if not is_chat:
            raise InputError("Pictures go with a message, not with raw text or token ids.")
        from edgekit.llm.pictures import lift_pictures  # This import needs Pillow.

        return lift_pictures(prompt, images, video, tiling, self.context_length)

    def _decoded(self, pictures: Sequence[Any], request: Mapping[str, Any]) -> list[Frame]:
        if not pictures:
            return []
        tiling = self._tiling()
        from edgekit.llm.pictures import decoded

        return decoded(pictures, tiling, request.get("tiles"))

    def _tiling(self) -> Tiling:
        if not (self._text.tiling and self.takes_pictures):
            raise InputError("This model takes no pictures.")
        return self._text.tiling


def _whole(job: Job, on_chunk: Callable[[Json], object] | None) -> Json:
    with job:
        for chunk in job:
            if on_chunk:
                on_chunk(json.loads(chunk))
    whole: Json = json.loads(job.result)
    return whole


class TextTask(Task):
    name, noun, form = "text", "a language model", "decoder"
    run_options = frozenset(
        {*Options.__annotations__, *vars(LoadOptions()), "bundled_draft", "system"}
    )

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TextModel:
        return TextModel(open_session(bundle, threads, options), bundle.decoder.text)


TASK = TextTask()
