"""The bar that a converted model must pass, and what is said when it does not."""

from pathlib import Path

from edgekit._bundle.manifest import Harm, Verification
from edgekit._errors import VerificationError

BLAMED = 5

#: A size of chunk is wrong if its KL is this many times the best size's, and this share of the bar.
_TIMES_THE_BEST, _SHARE_OF_BAR = 10, 0.01


def faults(result: Verification) -> list[str]:
    """Its figures against its bars, whatever its status says."""
    found = []
    for name, figure, bar, style in (
        ("KL from float", result.kl, result.max_kl, ".3g"),
        ("the relative error", result.relative_error, result.max_error, ".2%"),
    ):
        if bar is not None and figure is None:
            return ["its output is not finite"]
        if bar is not None and figure is not None and figure > bar:
            found.append(f"{name} is {figure:{style}}, above {bar:{style}}")
    agreement, least = result.top1_agreement, result.min_agreement
    if agreement is not None and least is not None and agreement < least:
        found.append(f"top-1 agreement is {agreement:.1%}, below {least:.1%}")
    if wrong := _wrong_chunk_sizes(result):
        kl = result.chunk_kl[wrong[0]]
        fault = "are not finite" if kl is None else f"have a KL of {kl:.3g}"
        found.append(f"chunks of {wrong[0]} tokens {fault}, unlike those of other sizes")
    return found


def _wrong_chunk_sizes(result: Verification) -> list[int]:
    best = min((kl for kl in result.chunk_kl.values() if kl is not None), default=0)
    most = max(_TIMES_THE_BEST * best, _SHARE_OF_BAR * (result.max_kl or 0))
    return sorted(size for size, kl in result.chunk_kl.items() if kl is None or kl > most)


def judged(result: Verification) -> Verification:
    return result.model_copy(update={"status": "failed" if faults(result) else "passed"})


def gate_error(result: Verification, kept: Path | None) -> VerificationError:
    message = f"The model failed verification: {', and '.join(faults(result))}."
    if worst := result.worst_layers:
        measure = "error" if result.max_kl is None else "KL"
        named = ", ".join(f"{harm.name} ({_figure(harm)})" for harm in worst)
        message += f" The layers that lost most, each with its own {measure}: {named}."
    flags = "--max-kl, --min-agreement" + ("" if result.max_error is None else ", --max-error")
    advice = f"Use more bits, or move the bar ({flags}), or --keep it."
    if (wrong := _wrong_chunk_sizes(result)) and wrong[0] > 1:
        advice = f"Give --chunk {max(n for n in result.chunk_kl if n < wrong[0])}, or --keep it."
    outcome = f"It was kept in {kept}." if kept else advice
    return VerificationError(f"{message} {outcome}", result, kept)


def _figure(harm: Harm) -> str:
    figure = harm.error if harm.kl is None else harm.kl
    return "not finite" if figure is None else f"{figure:.2g}"
