"""The keys of other servers: each is respelled, is known to change nothing, or is refused."""

from collections.abc import Mapping, Set
from typing import Any

from edgekit.errors import InputError

#: Other servers' names for keys that this one serves.
_OTHER_NAMES = {
    "repeat_penalty": "repetition_penalty",
    **dict.fromkeys(("n_predict", "num_predict", "max_new_tokens"), "max_tokens"),
}
#: Keys that only label a request, ask for storage or tune a server. No answer depends on them.
_LABELS = frozenset(
    {"user", "safety_identifier", "cache_salt", "prompt_cache_key", "cache_prompt"}
    | {"metadata", "store", "service_tier", "request_id", "prompt_cache_retention", "keep_alive"}
    | {"session_id", "chat_id", "priority", "id_slot", "timings_per_token", "return_progress"}
    | {"prediction", "num_thread", "num_gpu", "num_batch", "use_mmap", "use_mlock"}
)
#: Keys that tune a sampler which another key turns on, and that key is refused unless it is off.
_SETTINGS_OF_IDLE_SAMPLERS = frozenset(
    {"mirostat_tau", "mirostat_eta", "xtc_threshold", "dynatemp_exponent"}
    | {"dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"}
)
#: Keys that are not served, with the values that change nothing.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("best_of", "typical_p", "typ_p", "tfs_z", "length_penalty"), (1,)),
    **dict.fromkeys(("min_tokens", "mirostat", "top_a", "n_probs"), (0,)),
    **dict.fromkeys(("dry_multiplier", "xtc_probability", "dynatemp_range"), (0,)),
    **dict.fromkeys(("functions", "lora", "documents", "stop_token_ids"), ([],)),
    "top_n_sigma": (-1, 0),
    "min_keep": (0, 1),
    **dict.fromkeys(("repeat_last_n", "reasoning_budget"), (-1,)),
    "reasoning_format": ("auto", "deepseek"),
    "include_reasoning": (True,),
    "echo": (False,),
    "suffix": ("",),
    "skip_special_tokens": (True,),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
}


def served_keys(given: Mapping[str, Any], served: Set[str]) -> dict[str, Any]:
    """Returns the keys that are served. Any other is known to change nothing, or is refused."""
    kept = {key: value for key, value in given.items() if value is not None}
    for other, name in _OTHER_NAMES.items():
        if other in kept and name in served:
            value = kept.pop(other)
            if kept.setdefault(name, value) != value:
                raise InputError(f"{other} and {name} are one setting, and differ. Give one.")
    if kept.get("repetition_penalty", 1) == 1:
        kept.pop("repeat_last_n", None)
    for key in sorted(kept.keys() - served - _LABELS - _SETTINGS_OF_IDLE_SAMPLERS):
        if kept[key] not in _IDLE_VALUES.get(key, ()):
            raise InputError(f"This server does not support {key[:80]}. Leave it out.")
    return {key: value for key, value in kept.items() if key in served}
