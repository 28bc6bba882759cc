"""The schema of ``edgekit.json``. docs/bundle.md describes every key."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from edgekit._errors import BundleError
from edgekit._schema import validate

FORMAT_VERSION = 1
MANIFEST_NAME = "edgekit.json"

#: What this runtime can do. A bundle that ``requires`` anything else is refused.
CAPABILITIES = frozenset({"text", "single-graph-decoder", "split-prefill"})

Method = Literal["executed", "emulated", "simulated", "unverified"]


def _inside_folder(path: str) -> str:
    if not all(re.fullmatch(r"\w[\w.+-]*", step) for step in path.split("/")):
        raise ValueError(f"{path!r} is not a plain path inside the bundle")
    return path


BundlePath = Annotated[str, AfterValidator(_inside_folder)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)


class FileEntry(_Record):
    size_bytes: NonNegativeInt
    sha256: Sha256


class Port(_Record):
    """An input or output of a part. Runtimes find it by role and index, never by name."""

    name: str
    role: str
    index: NonNegativeInt = 0
    dtype: str
    shape: list[int | str]


class Part(_Record):
    name: str
    runtime: str
    min_runtime_version: Annotated[str, Field(pattern=r"^\d+(\.\d+)*$")]
    processor: str
    files: Annotated[list[BundlePath], Field(min_length=1)]
    inputs: list[Port]
    outputs: list[Port]
    ops: dict[str, int]
    verification: Method
    #: For the runtime, such as the chip that the part was compiled for.
    settings: dict[str, str] = {}
    #: Multiply-accumulates for one token: a fixed number, and more for each token that it sees.
    macs_per_token: NonNegativeInt = 0
    macs_per_token_seen: NonNegativeInt = 0


class Step(_Record):
    name: str
    part: str
    after: list[str] = []
    after_previous_chunk: list[str] = []


class KvCache(_Record):
    layout: Literal["batch,head,slot,channel"] = "batch,head,slot,channel"
    dtype: Literal["float32"] = "float32"
    layers: PositiveInt
    heads: PositiveInt
    head_dim: PositiveInt


class Rope(_Record):
    """A rotary table: entry ``[p, i]`` is ``scale * cos(p * frequencies[i])``, or the sine."""

    frequencies: Annotated[list[float], Field(min_length=1)]
    scale: float = 1.0
    #: LongRoPE uses these instead when the context is longer than ``long_above`` tokens.
    long_frequencies: list[float] | None = None
    long_above: PositiveInt | None = None


class ChatFormat(_Record):
    """The text that a chat template puts between the contents of messages."""

    start_to_system: str | None
    system_to_user: str | None
    start_to_user: str
    user_to_assistant: str
    assistant_to_user: str
    user_to_reply: str
    trimmed_roles: list[str] = []
    reasoning_end: str | None = None
    date_format: str | None = None


class Text(_Record):
    tokenizer: BundlePath
    vocab_size: PositiveInt
    vocab_sha256: Sha256
    hidden_size: PositiveInt
    context_length: PositiveInt
    max_context_length: PositiveInt
    chunk: PositiveInt
    stop_ids: list[NonNegativeInt]
    special_tokens: dict[str, str]
    chat_template: str | None
    chat_format: ChatFormat | None
    kv_cache: KvCache
    ropes: list[Rope]


class Source(_Record):
    kind: Literal["hub", "folder"]
    name: str
    revision: str | None = None
    license: str | None = None
    architecture: str
    sha256: Sha256
    #: For an adapter, the checkpoint that it was merged into.
    base: "Source | None" = None


class Layer(_Record):
    """How one weight matrix is stored."""

    name: str
    shape: tuple[PositiveInt, PositiveInt]
    bits: PositiveInt
    block_size: PositiveInt | None = None
    padding: NonNegativeInt = 0
    activation_scale: float | None = None
    hot_channels: list[NonNegativeInt] = []
    #: The largest input that calibration saw, over the range of the integers.
    outlier_ratio: float | None = None


class Harm(_Record):
    name: str
    kl: float | None


class Verification(_Record):
    status: Literal["passed", "failed"]
    method: Method
    data: str
    tokens: NonNegativeInt
    #: ``None`` when the output was not finite.
    kl: float | None
    top1_agreement: float
    max_kl: float
    min_agreement: float
    worst_layers: list[Harm] = []
    #: What ran where, if the method alone does not say.
    scope: str | None = None


class Reference(_Record):
    """A prompt, and the float model's likeliest tokens after each of its positions."""

    prompt_ids: Annotated[list[NonNegativeInt], Field(min_length=1)]
    top_ids: list[list[NonNegativeInt]]
    top_log_probs: list[list[float]]
    max_kl: float


class Manifest(_Record):
    format_version: PositiveInt = FORMAT_VERSION
    requires: list[str]
    task: Literal["text"]
    target: str
    quant: str
    files: dict[BundlePath, FileEntry]
    parts: Annotated[list[Part], Field(min_length=1)]
    plans: dict[str, list[Step]]
    text: Text
    source: Source
    recipe: dict[str, Any]
    layers: list[Layer]
    verification: Verification
    reference: Reference
    tools: dict[str, str]

    @model_validator(mode="after")
    def _references_resolve(self) -> "Manifest":
        for path in [self.text.tokenizer, *(path for part in self.parts for path in part.files)]:
            if path not in self.files:
                raise ValueError(f"{path} is used but has no entry in files")
        parts = {part.name for part in self.parts}
        for plan, steps in self.plans.items():
            earlier: set[str] = set()
            for step in steps:
                waits = {*step.after, *set(step.after_previous_chunk) - {step.name}}
                if step.part not in parts or step.name in earlier or not waits <= earlier:
                    raise ValueError(f"step {step.name} of plan {plan} needs an unknown name")
                earlier.add(step.name)
        return self


def parse_manifest(value: dict[str, Any], name: str) -> Manifest:
    """Version and requirements are checked first, as a newer schema may differ anywhere."""
    version = value.get("format_version")
    if type(version) is not int:
        raise BundleError(f"{name} has no format_version, so it is not an edgekit manifest.")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{name} has format version {version}, and this edgekit reads up to "
            f"{FORMAT_VERSION}. Upgrade edgekit."
        )
    requires = value.get("requires")
    if isinstance(requires, list) and (unknown := set(map(str, requires)) - CAPABILITIES):
        raise BundleError(
            f"{name} requires {', '.join(sorted(unknown))}, which this edgekit lacks. "
            "Upgrade edgekit."
        )
    return validate(Manifest, value, name, BundleError)
