"""The schema of ``edgekit.json``. docs/reference/bundle.md describes every key."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from edgekit.bundle.record import BundlePath, Record, Sha256
from edgekit.bundle.vision import Boxes, Classes, Meaning, PictureOutput, Preprocess, Probe, Tiling
from edgekit.errors import BundleError
from edgekit.files.schema import changed, validate

FORMAT_VERSION = 1
MANIFEST_NAME = "edgekit.json"

#: What this runtime can do. A bundle that ``requires`` anything else is refused.
CAPABILITIES = frozenset(
    {"text", "single-graph-decoder", "split-prefill", "image-tiles", "single-graph"}
    | {"stateful-decoder", "int8-kv-cache", "recurrent-state", "engine-program", "stock-signature"}
    | {"caches-by-layer", "text-encoder", "boxes", "picture-output", "letterbox", "open-sizes"}
    | {"split-graph"}
)

#: A graph is offered to the tasks in this order, and is of the first that recognises it.
TaskName = Literal[
    "text", "embedding", "detection", "classification", "image-to-image", "segmentation", "tensors"
]
Method = Literal["executed", "emulated", "simulated", "unverified"]


class FileEntry(Record):
    size_bytes: NonNegativeInt
    sha256: Sha256


class Port(Record):
    """An input or output of a part. Runtimes find it by role and index, never by name."""

    name: str
    role: str
    index: NonNegativeInt = 0
    dtype: str
    #: A size that is open has a name.
    shape: list[int | str]
    #: By that name, the least and the most that it may be. ``None`` sets no limit.
    limits: dict[str, tuple[PositiveInt, PositiveInt | None]] = {}


class Part(Record):
    name: str
    runtime: str
    min_runtime_version: Annotated[str, Field(pattern=r"^\d+(\.\d+)*$")]
    processor: str
    files: Annotated[list[BundlePath], Field(min_length=1)]
    inputs: list[Port]
    outputs: list[Port]
    ops: dict[str, int]
    verification: Method
    #: Settings for the runtime, such as the chip that the part was compiled for.
    settings: dict[str, str] = {}
    #: Multiply-accumulates for one token: a fixed number, and more for each token that it sees.
    macs_per_token: NonNegativeInt = 0
    macs_per_token_seen: NonNegativeInt = 0
    #: The pieces that its accelerator or delegate takes, if that was known at conversion.
    partitions: NonNegativeInt | None = None
    #: The operators that are in none of them. ``None`` if that was not known.
    ops_outside: dict[str, int] | None = None
    #: The compiler's own figures, which nothing measured.
    estimates: dict[str, float] = {}

    def with_settings(self, **settings: str) -> "Part":
        return changed(self, settings=self.settings | settings)

    @property
    def is_stateful(self) -> bool:
        """Says whether it is a decoder whose runtime holds the KV cache."""
        return any(port.role == "first_slot" for port in self.inputs)


class Step(Record):
    name: str
    part: str
    after: list[str] = []
    after_previous_chunk: list[str] = []


class CacheShape(Record):
    heads: PositiveInt
    head_dim: PositiveInt
    #: If set, the layer keeps no more than this many of the latest tokens.
    slots: PositiveInt | None = None


class KvCacheRecord(Record):
    layout: Literal["batch,head,slot,channel"] = "batch,head,slot,channel"
    dtype: Literal["float32", "float16", "int8"] = "float32"
    layers: Annotated[int, Field(ge=0, le=1024)]
    heads: PositiveInt
    head_dim: PositiveInt
    #: For each layer, the index of its rope or ``None``. It may be empty if all have the first.
    ropes: list[NonNegativeInt | None] = []
    #: It may be empty if all layers have the shape above, and keep every token.
    by_layer: list[CacheShape] = []

    @property
    def shapes(self) -> list[CacheShape]:
        return self.by_layer or [CacheShape(heads=self.heads, head_dim=self.head_dim)] * self.layers


class Rope(Record):
    """A rotary table: entry ``[p, i]`` is ``scale * cos(p * frequencies[i])``, or the sine."""

    frequencies: Annotated[list[float], Field(min_length=1)]
    scale: float = 1.0
    #: LongRoPE uses these instead when the context is longer than ``long_above`` tokens.
    long_frequencies: list[float] | None = None
    long_above: PositiveInt | None = None

    def frequencies_for(self, context: int) -> list[float]:
        is_long = self.long_above is not None and context > self.long_above
        return self.long_frequencies if is_long and self.long_frequencies else self.frequencies


class ChatFormat(Record):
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
    #: What a joint loses at its end when a picture follows. ``None`` if pictures need Jinja.
    dropped_before_picture: str | None = None


class ArgumentPairs(Record):
    """How a call's arguments are written, where that is not one JSON object."""

    before_key: str
    before_value: str
    after_value: str
    separator: str
    #: What a string has on both sides, with nothing escaped in it. ``None`` is JSON's way.
    quote: str | None
    sorts_keys: bool = False


class ToolFormat(Record):
    """The text with which a model calls tools, and what of them its chat template shows."""

    before_name: str
    before_arguments: str
    #: From one call's arguments to the next one's name. ``None`` if a reply has only one call.
    between: str | None
    end: str
    pairs: ArgumentPairs | None = None
    shows_tools: bool = False
    shows_calls: bool = False
    shows_results: bool = False


class SamplingRecord(Record):
    """How the checkpoint's makers mean it to be sampled. The defaults are greedy."""

    temperature: float = Field(default=0.0, ge=0)
    top_k: NonNegativeInt = 0
    top_p: float = Field(default=1.0, gt=0, le=1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    repetition_penalty: float = Field(default=1.0, ge=1e-6, le=1e6)
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)


class Text(Record):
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
    #: The formats with ``enable_thinking`` on and off, as ``thinking`` and ``no_thinking``.
    chat_variants: dict[str, ChatFormat] = {}
    tool_format: ToolFormat | None = None
    sampling: SamplingRecord = SamplingRecord()
    kv_cache: KvCacheRecord
    ropes: list[Rope]
    #: The shape of each float32 array that blocks keep besides the KV cache.
    recurrent_states: list[list[NonNegativeInt]] = []
    #: Set if the model takes pictures.
    tiling: Tiling | None = None


class EmbeddingRecord(Record):
    """How a text becomes token ids, and how its tokens' states become one vector."""

    tokenizer: BundlePath
    size: Annotated[int, Field(ge=1, le=1 << 16)]
    max_tokens: Annotated[int, Field(ge=3, le=8192)]
    pooling: Literal["mean", "cls", "max"]
    pools_prompt: bool = True
    normalises: bool
    lowers_case: bool = False
    #: By name, the texts that go before each input.
    prompts: dict[str, str] = {}
    default_prompt: str | None = None


class Depth(Record):
    """The integers that a split model's tensor is sent as. A value is ``(code - zero) * scale``."""

    scale: Annotated[float, Field(gt=0)]
    zero: Annotated[int, Field(ge=0, le=255)]


class Split(Record):
    """Describes a graph that is cut in two: the parts ``device`` and ``server``."""

    #: The first layer of the server part.
    cut: str
    #: The same in both ends' bundles. It covers the server part's files, and the depths.
    identity: Sha256
    #: By their bits, the depths that passed the gate, and which of them is the default.
    depths: dict[Annotated[int, Field(ge=1, le=8)], Depth]
    bits: PositiveInt
    #: Those of the server part, which the device's bundle may lack.
    outputs: Annotated[list[Port], Field(min_length=1)]


class Source(Record):
    kind: Literal["hub", "folder", "file", "library", "module"]
    name: str
    revision: str | None = None
    license: str | None = None
    architecture: str
    sha256: Sha256
    #: For an adapter, the checkpoint that it was merged into.
    base: "Source | None" = None
    #: For bare weights, what ``--arch`` said.
    arch: str | None = None
    random_weights: bool = False


class LayerRecord(Record):
    """Describes how one weight matrix is stored."""

    name: str
    shape: tuple[PositiveInt, PositiveInt]
    bits: PositiveInt
    block_size: PositiveInt | None = None
    padding: NonNegativeInt = 0
    activation_scale: float | None = None
    hot_channels: list[NonNegativeInt] = []
    #: The largest input that calibration saw, over the range of the integers.
    outlier_ratio: float | None = None
    #: The bits of its activations, if they have a static scale.
    activation_bits: PositiveInt | None = None
    #: The names, in the graph, of the tensors that it reads from other layers and gives to them.
    inputs: list[str] = []
    outputs: list[str] = []


class Harm(Record):
    name: str
    kl: float | None
    #: For a model without classes, the relative error of its outputs.
    error: float | None = None


class Conversation(Record):
    """How a short conversation went in the vendor's own runner."""

    runner_version: str
    #: The tokens of its replies that were compared with ours.
    tokens: NonNegativeInt = 0
    #: How it differed, if it did.
    fault: str | None = None


class StockRunner(Record):
    """The vendor's own runner, which loads the bundle without edgekit."""

    name: str
    #: What it is given, or ``None`` for the bundle's folder.
    loads: BundlePath | None = None
    #: If it runs a graph of its own: that file.
    graph: BundlePath | None = None


class Verification(Record):
    status: Literal["passed", "failed"]
    method: Method
    data: str
    tokens: NonNegativeInt = 0
    samples: NonNegativeInt = 0
    #: Each figure is ``None`` when the output was not finite, or has no such figure.
    kl: float | None
    top1_agreement: float | None
    relative_error: float | None = None
    #: Of embeddings: their mean cosine to the float model's, and the share of pairs among each
    #: text's nearest neighbours that keep their order.
    cosine: float | None = None
    neighbour_order: float | None = None
    #: Of a detector: the share of the float model's confident boxes that the bundle finds, the
    #: share of its own that the float model finds, and how many the float model had.
    boxes_found: float | None = None
    boxes_confirmed: float | None = None
    confident_boxes: NonNegativeInt | None = None
    #: Of a model that gives pictures: their PSNR against the float model's.
    psnr_to_float_db: float | None = None
    #: A language model's own loss, which does not depend on its tokenizer.
    bits_per_byte: float | None = None
    #: By the number of tokens in a chunk, the KL on one short passage.
    chunk_kl: dict[PositiveInt, float | None] = {}
    #: By the number of tokens that were taken back and replaced, the KL on the same passage.
    rewind_kl: dict[PositiveInt, float | None] = {}
    #: The KL of the stock runner's own graph on the same passage, by the size of its chunks.
    runner_kl: dict[PositiveInt, float | None] = {}
    #: ``None`` if the runner was not installed, or the model cannot hold one.
    conversation: Conversation | None = None
    #: A figure without a bar does not count.
    max_kl: float | None
    min_agreement: float | None
    max_error: float | None = None
    min_cosine: float | None = None
    min_psnr: float | None = None
    worst_layers: list[Harm] = []
    #: What ran where, if the method alone does not say.
    scope: str | None = None
    #: The float model's time over the bundle's, on the machine that converted it.
    speedup: float | None = None


class Reference(Record):
    """A prompt, and the float model's likeliest tokens after each of its positions."""

    prompt_ids: Annotated[list[NonNegativeInt], Field(min_length=1)]
    top_ids: list[list[NonNegativeInt]]
    top_log_probs: list[list[float]]
    max_kl: float
    #: On edgekit's own engine, the version of the arithmetic, and the hash of the bundle's own
    #: logits for this prompt. Every CPU gives them, and so does every later engine.
    arithmetic: PositiveInt | None = None
    logits_sha256: Sha256 | None = None


_KEYS_OF_TASK = {
    "text": ("text", "reference"),
    "embedding": ("embedding", "probe"),
    "classification": ("preprocess", "classes", "probe"),
    "segmentation": ("preprocess", "classes", "probe"),
    "detection": ("preprocess", "classes", "boxes", "probe"),
    "image-to-image": ("preprocess", "picture_output", "probe"),
    "tensors": ("probe",),
}


class Manifest(Record):
    format_version: PositiveInt = FORMAT_VERSION
    requires: list[str]
    task: TaskName
    target: str
    quant: str
    files: dict[BundlePath, FileEntry]
    parts: Annotated[list[Part], Field(min_length=1)]
    plans: dict[str, list[Step]]
    text: Text | None = None
    embedding: EmbeddingRecord | None = None
    stock_runner: StockRunner | None = None
    preprocess: Preprocess | None = None
    classes: Classes | None = None
    boxes: Boxes | None = None
    picture_output: PictureOutput | None = None
    split: Split | None = None
    source: Source
    recipe: dict[str, Any]
    layers: list[LayerRecord]
    verification: Verification
    reference: Reference | None = None
    probe: Probe | None = None
    #: A file of the factors by which tensors' channels differ from the source's.
    equalisation: BundlePath | None = None
    tools: dict[str, str]

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.preprocess, self.classes, self.boxes, self.picture_output)

    @property
    def outputs(self) -> list[Port]:
        """Those of a model that is one graph, or one that is split."""
        return self.split.outputs if self.split else self.parts[0].outputs

    @model_validator(mode="after")
    def _meaning_fits(self) -> "Manifest":
        if self.boxes and max(c.output for c in self.boxes.columns) >= len(self.outputs):
            raise ValueError("boxes names an output that the model lacks")
        tiles, pixels = self.picture_output, self.preprocess
        if tiles and pixels and 4 * tiles.overlap > 3 * min(pixels.size):
            raise ValueError("the tiles overlap by more than three quarters")
        if self.split and self.split.bits not in self.split.depths:
            raise ValueError("split.bits is not among its depths")
        return self

    @model_validator(mode="after")
    def _references_resolve(self) -> "Manifest":
        for key in _KEYS_OF_TASK[self.task]:
            if getattr(self, key) is None:
                raise ValueError(f"{self.task} needs the key {key}")
        named = [record.tokenizer for record in (self.text, self.embedding) if record]
        named += [self.probe.input] if self.probe else []
        for path in [*named, self.equalisation, *(f for part in self.parts for f in part.files)]:
            if path is not None and path not in self.files:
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
    """Validates a manifest.

    Version and requirements are checked first, as a newer schema may differ anywhere.
    """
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
