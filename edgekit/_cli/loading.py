"""The options of every verb that loads a model to use it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit._cli.verb import fallback_option, threads_option, together

if TYPE_CHECKING:
    from edgekit._bundle.folder import Bundle

_KEYS = ("threads", "context", "prompt_lookup", "kv_budget", "kv_policy", "memory_budget")

loading_options = together(
    click.option("--context", type=int, help="Tokens of context.  [default: the bundle's]"),
    click.option("--kv-budget", type=int, help="Cache this many tokens, and evict to go on."),
    click.option("--kv-policy", help="What stays: window or scored.  [default: window]"),
    click.option("--memory-budget", help="Such as 800MB. The caches shrink to fit it."),
    click.option("--prompt-lookup", is_flag=True, help="Guess tokens ahead from the text so far."),
    click.option("--draft", type=click.Path(path_type=Path), help="A small bundle that guesses."),
    threads_option,
    fallback_option,
)


def load_with(bundle: "Bundle", options: dict[str, Any]) -> Any:
    """Takes the loading options out of ``options``."""
    from edgekit._load import open_model, open_to_run

    draft, allow_fallback = options.pop("draft"), options.pop("allow_fallback")
    chosen = {key: options.pop(key) for key in _KEYS}
    return open_model(bundle, draft=draft and open_to_run(draft, allow_fallback), **chosen)
