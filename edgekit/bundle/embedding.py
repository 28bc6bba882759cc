"""The manifest's record of an embedding model."""

from typing import Annotated, Literal

from pydantic import Field

from edgekit.bundle.record import BundlePath, Record


class EmbeddingRecord(Record):
    """How a text becomes token ids, and how its tokens' states become one vector."""

    tokenizer: BundlePath
    size: Annotated[int, Field(ge=1, le=1 << 16)]
    #: A text that is cut to this keeps its closing special tokens.
    max_tokens: Annotated[int, Field(ge=3, le=8192)]
    pooling: Literal["mean", "cls", "max"]
    #: If false, only the tokens after the prompt are pooled.
    pools_prompt: bool = True
    #: The vector is then scaled to length 1.
    normalises: bool
    #: The text is put in lower case first. Newer bundles have this as a step of their tokenizer.
    lowers_case: bool = False
    #: By name, the texts that go before each input.
    prompts: dict[str, str] = {}
    default_prompt: str | None = None
