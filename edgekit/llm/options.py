"""The options with which a language model is loaded."""

from dataclasses import dataclass

from edgekit.bundle.folder import Bundle


@dataclass(frozen=True)
class LoadOptions:
    """They are arguments of ``edgekit.load``, which describes them."""

    context: int | None = None
    draft: Bundle | None = None
    prompt_lookup: bool = False
    kv_budget: int | None = None
    kv_policy: str | None = None
    memory_budget: int | str | None = None
    prefix_memory: int | str | None = None
