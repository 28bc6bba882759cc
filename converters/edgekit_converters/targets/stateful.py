"""The manifest's record of a decoder whose runtime holds the KV cache."""

from importlib.metadata import version
from typing import Any

from edgekit._bundle.manifest import Layer, Part, Port, Step
from edgekit_converters.targets import Compiled
from edgekit_zoo.spec import DecoderSpec

NAME = "decoder"


def release_of(package: str) -> str:
    return ".".join(version(package).split(".")[:2])


def stateful_decoder(
    spec: DecoderSpec, layers: list[Layer], *, fixed_context: bool = False, **fields: Any
) -> Compiled:
    """``fields`` are those of the part."""

    def port(role: str, dtype: str, *shape: int | str) -> Port:
        return Port(name=role, role=role, dtype=dtype, shape=list(shape))

    sizes: dict[str, int | str] = {"token_ids": "tokens", "first_slot": 1, "logit_rows": "rows"}
    part = Part(
        name=NAME,
        inputs=[port(role, "int32", size) for role, size in sizes.items()],
        outputs=[port("logits", "float32", "rows", spec.vocab_size)],
        verification="unverified",
        **fields,
    )
    plan = [Step(name=NAME, part=NAME)]
    return Compiled(
        [part],
        {"prefill": plan, "decode": plan},
        ["stateful-decoder"],
        layers,
        fixed_context=fixed_context,
    )
