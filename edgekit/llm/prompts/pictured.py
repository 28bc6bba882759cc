"""Pictures in a prompt: their place in the messages, their tokens and their embeddings."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle.folder import CompiledDecoder
from edgekit.bundle.vision import Tiling
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_engine
from edgekit.errors import BundleError, ContextOverflowError, InputError
from edgekit.llm.prompts.chat import Chat, Framing
from edgekit.llm.prompts.chat_template import Message, as_parts, checked_messages
from edgekit.llm.prompts.video_parts import Frame, video_parts
from edgekit.llm.session import EncodedPrompt
from edgekit.vision.pictures import open_picture
from edgekit.vision.preprocess import normalized
from edgekit.vision.tiles import cut, tiles_for


class TileEncoder:
    """The vision encoder and the connector: a tile in, embeddings for the decoder out."""

    def __init__(self, model: CompiledDecoder, *, threads: int) -> None:
        assert model.text.tiling is not None
        self._tiling, self._part = model.text.tiling, model.part_for("encode_tile")
        self._graph = open_engine(model.folder, self._part, threads=threads)

    def __call__(self, tile: Image.Image) -> Array:
        outputs = self._graph.compute({self._part.inputs[0].name: normalized(tile, self._tiling)})
        return np.asarray(outputs[self._part.outputs[0].name])


@dataclass(frozen=True)
class PicturedChat:
    tiling: Tiling
    chat: Chat
    encoder: Callable[[Image.Image], Array]
    context: int

    def seconds_per_tile(self) -> float:
        """Times the encoder on one tile. The time does not depend on what the tile shows."""
        tile, start_s = Image.new("RGB", (self.tiling.tile_size,) * 2, "grey"), perf_counter()
        self.encoder(tile)
        return perf_counter() - start_s

    def prompt(
        self,
        messages: Sequence[Any],
        images: Sequence[Any],
        tiles: int | None,
        framing: Framing | None = None,
    ) -> EncodedPrompt:
        tiling = self.tiling
        if tiles is not None and tiles > tiling.max_tiles:
            raise InputError(f"This model takes 1 to {tiling.max_tiles} tiles, not {tiles}.")
        parted, pictures = _with_parts(self._with_frames(messages), images)
        first, *passages = self.chat.render(parted, framing).split(tiling.image_token)
        if len(passages) != len(pictures):
            raise InputError(
                f"The chat template made {len(passages)} places for {len(pictures)} pictures."
            )
        text, pieces, least_side = first, [], (tiles or tiling.tiles) * tiling.tile_size
        for picture, passage in zip(pictures, passages, strict=True):
            if isinstance(picture, Frame):
                tiled = cut(picture.picture, tiling, 1)
            else:
                image = open_picture(picture, least_side)
                tiled = cut(image, tiling, tiles or tiles_for(image, tiling))
            text += tiled.text + passage
            pieces += tiled.tiles
            if (least := len(pieces) * tiling.tokens_per_tile) > self.context:
                raise ContextOverflowError(least, self.context, counted_in_part=True)
        ids = self.chat.controls.encode(text, self.context)
        tile_keys = [-1 - int(hashlib.sha256(t.tobytes()).hexdigest(), 16) for t in pieces]
        if ids.count(tiling.image_token_id) != len(pieces) * tiling.tokens_per_tile:
            raise BundleError(f"The tokenizer does not keep {tiling.image_token} as one token.")
        slots = (key for key in tile_keys for _ in range(tiling.tokens_per_tile))
        keys = [next(slots) if token == tiling.image_token_id else token for token in ids]
        by_key = dict(zip(tile_keys, pieces, strict=True))
        return EncodedPrompt(ids, keys, lambda key: self.encoder(by_key[key]))

    def _with_frames(self, messages: Sequence[Any]) -> list[Message]:
        """Turns videos into frames, which may take three quarters of the context between them."""
        checked = checked_messages(messages, pictures=True)
        videos = sum(p["type"] == "video" for m in checked for p in as_parts(m["content"]))
        tokens = self.context * 3 // 4 // max(videos, 1)

        def parts(part: Any) -> list[Any]:
            return (
                video_parts(part["video"], self.tiling, tokens)
                if part["type"] == "video"
                else [part]
            )

        return [
            {**m, "content": [q for p in as_parts(m["content"]) for q in parts(p)]} for m in checked
        ]


def _with_parts(
    checked: Sequence[Message], images: Sequence[Any]
) -> tuple[list[Message], list[Any]]:
    """Returns the messages as a template may see them, and their pictures in order.

    ``images`` fill the parts that name no picture. Without such parts, they go before the text
    of the last user message.
    """
    contents = [message["content"] for message in checked]

    def places() -> list[Mapping[str, Any]]:
        return [part for parts in contents for part in parts if part["type"] == "image"]

    empty = sum(part.get("image") is None for part in places())
    users = [index for index, message in enumerate(checked) if message["role"] == "user"]
    if users and not empty:
        contents[users[-1]] = [*[{"type": "image"}] * len(images), *contents[users[-1]]]
    elif empty != len(images):
        raise InputError(f"The messages leave {empty} places for {len(images)} images.")
    spare = iter(images)
    pictures = [next(spare) if p.get("image") is None else p["image"] for p in places()]
    # A template is code from the bundle, so it never sees the caller's objects.
    shown = [
        [{"type": "image"} if part["type"] == "image" else part for part in parts]
        for parts in contents
    ]
    return [{**m, "content": parts} for m, parts in zip(checked, shown, strict=True)], pictures
