"""The options with which a model is loaded."""

from dataclasses import dataclass, field

from edgekit.bundle.folder import Bundle


@dataclass(frozen=True)
class LoadOptions:
    """Holds the arguments of ``edgekit.load``, which describes them."""

    context: int | None = None
    draft: Bundle | bool | None = None
    prompt_lookup: bool | None = None
    kv_budget: int | None = None
    kv_policy: str | None = None
    memory_budget: int | str | None = None
    prefix_memory: int | str | None = None
    parallel: int | None = None
    #: These three are for a model that is split.
    server: str | None = None
    api_key: str | None = field(default=None, repr=False)
    bits: int | None = None

    @property
    def draft_bundle(self) -> Bundle | None:
        """The draft, if it is a bundle of its own."""
        return self.draft if isinstance(self.draft, Bundle) else None

    @property
    def for_split_models(self) -> list[str]:
        """Names those of them that are given."""
        return [name for name in ("server", "api_key", "bits") if getattr(self, name) is not None]

    @property
    def for_language_models(self) -> list[str]:
        given = (name for name, value in vars(self).items() if value not in (None, False))
        return [name for name in given if name not in self.for_split_models]
