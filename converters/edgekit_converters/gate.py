"""The bar that a converted model must pass, and what is said when it does not."""

from pathlib import Path

from edgekit._bundle.manifest import Harm, Verification
from edgekit._errors import VerificationError

BLAMED = 5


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
    return found


def judged(result: Verification) -> Verification:
    return result.model_copy(update={"status": "failed" if faults(result) else "passed"})


def gate_error(result: Verification, kept: Path | None) -> VerificationError:
    message = f"The model failed verification: {', and '.join(faults(result))}."
    if worst := result.worst_layers:
        measure = "error" if result.max_kl is None else "KL"
        named = ", ".join(f"{harm.name} ({_figure(harm)})" for harm in worst)
        message += f" The layers that lost most, each with its own {measure}: {named}."
    flags = "--max-kl, --min-agreement" + ", --max-error" * (result.max_error is not None)
    advice = f"Use more bits, or move the bar ({flags}), or --keep it."
    outcome = f"It was kept in {kept}." if kept else advice
    return VerificationError(f"{message} {outcome}", result, kept)


def _figure(harm: Harm) -> str:
    figure = harm.error if harm.kl is None else harm.kl
    return "not finite" if figure is None else f"{figure:.2g}"
