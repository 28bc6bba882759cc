"""How fast Qualcomm's NPU is clocked."""

from dataclasses import replace

from edgekit.bundle.folder import Bundle
from edgekit.errors import InputError
from edgekit.files.schema import changed

#: The fastest first. These are the names of ONNX Runtime's ``htp_performance_mode``.
PERFORMANCE_MODES = (
    *("burst", "sustained_high_performance", "high_performance", "balanced", "low_balanced"),
    *("high_power_saver", "power_saver", "low_power_saver", "default"),
)
#: The key in a part's settings, and the provider's option.
SETTING = "htp_performance_mode"

_RUNTIME = "onnxruntime-qnn"


def performance_mode_of(bundle: Bundle) -> str | None:
    """Returns the mode that the bundle would run in, or ``None`` if no part runs on that NPU."""
    parts = (part for part in bundle.manifest.parts if part.runtime == _RUNTIME)
    return next((part.settings.get(SETTING, PERFORMANCE_MODES[0]) for part in parts), None)


def in_performance_mode(bundle: Bundle, mode: str | None) -> Bundle:
    if mode is None:
        return bundle
    if mode not in PERFORMANCE_MODES:
        raise InputError(
            f"`performance_mode=` is one of {', '.join(PERFORMANCE_MODES)}, and not {mode!r}."
        )
    if performance_mode_of(bundle) is None:
        raise InputError(
            f"`performance_mode=` is for Qualcomm's NPU, and no part of {bundle.folder} runs there."
        )
    parts = [
        part.with_settings(**{SETTING: mode}) if part.runtime == _RUNTIME else part
        for part in bundle.manifest.parts
    ]
    return replace(bundle, manifest=changed(bundle.manifest, parts=parts))
