"""The manifest's record of a decoder whose runtime holds the KV cache."""

from importlib.metadata import version
from typing import Any

from edgekit.bundle.manifest import Part, Port
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.targets import Compiled


def release_of(package: str) -> str:
    return ".".join(version(package).split(".")[:2])


def stateful_decoder(
    model: StoredDecoder, *, fixed_context: bool = False, **fields: Any
) -> Compiled:
    """``fields`` are those of the part."""

    def port(role: str, dtype: str, *shape: int | str) -> Port:
        return Port(name=role, role=role, dtype=dtype, shape=list(shape))

    sizes: dict[str, int | str] = {"token_ids": "tokens", "first_slot": 1, "logit_rows": "rows"}
    part = Part(
        name="decoder",
        inputs=[port(role, "int32", size) for role, size in sizes.items()],
        outputs=[port("logits", "float32", "rows", model.spec.vocab_size)],
        verification="unverified",
        **fields,
    )
    return Compiled.of_decoder(part, "stateful-decoder", model.records, fixed_context=fixed_context)
