"""How far a graph's outputs are from the float model's, added up sample by sample."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.vision.scores import best_class, by_class, scores_of

#: By an output's name, ours and the float model's.
Pairs = dict[str, tuple[Array, Array]]
Figures = dict[str, float | None]

_MOST_PIXELS = 16_384
_LEAST_CHANCE = 1e-9
# Outputs that hardly change with the input are measured against this share of their size.
_LEAST_SPREAD = 0.02


def are_equal(some: Iterable[Array], others: Iterable[Array]) -> bool:
    return all(map(np.array_equal, some, others))


def cosine(ours: Array, truth: Array) -> float:
    """Returns the cosine of two arrays, each taken as one vector. Two of only zeros have 1."""
    if ours.shape != truth.shape:
        return 0.0
    ours, truth = ours.astype(float).ravel(), truth.astype(float).ravel()
    if not (lengths := np.linalg.norm(ours) * np.linalg.norm(truth)):
        return float(np.array_equal(ours, truth))
    return min(float(ours @ truth / lengths), 1.0)


class RelativeError:
    """The error's size over that of what changes from one input to the next.

    Against the whole output, a model that ignores its input can look nearly right.
    """

    def __init__(self) -> None:
        self._count, self._error, self._energy = 0, 0.0, 0.0
        self._sum: Array | None = None

    def add(self, ours: Array, truth: Array) -> None:
        truth = truth.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            same_shape = ours.shape == truth.shape
            self._error += float(np.square(ours - truth).sum()) if same_shape else math.inf
            self._energy += float(np.square(truth).sum())
            if not self._count:
                self._sum = truth
            elif self._sum is not None:
                self._sum = self._sum + truth if self._sum.shape == truth.shape else None
        self._count += 1

    @property
    def value(self) -> float:
        """The relative error, which is infinite if an output was not finite."""
        spread = self._energy
        if self._count > 1 and self._sum is not None:
            spread -= float(np.square(self._sum).sum()) / self._count
        ratio = self._error / max(spread, _LEAST_SPREAD**2 * self._energy, 1e-30)
        return math.sqrt(ratio) if math.isfinite(ratio) else math.inf


class Distance:
    """Measures every output by its relative error. A task adds its own figures."""

    def __init__(self) -> None:
        self._errors: dict[str, RelativeError] = {}
        self.samples = 0
        self._first_truths: list[Array] = []
        self._have_truths_changed = False

    def add(self, outputs: Mapping[str, Array], truths: Mapping[str, Array]) -> None:
        """Adds one sample. Every output of the float model counts, and is matched by its name."""
        self.samples += 1
        self._first_truths = self._first_truths or list(truths.values())
        self._have_truths_changed |= not are_equal(truths.values(), self._first_truths)
        with np.errstate(invalid="ignore", over="ignore"):
            pairs = self._measured({name: (outputs[name], truths[name]) for name in truths})
        for name, (ours, truth) in pairs.items():
            self._errors.setdefault(name, RelativeError()).add(ours, truth)

    def _measured(self, pairs: Pairs) -> Pairs:
        """Adds to the task's own figures, and returns the pairs whose relative error counts."""
        return pairs

    def add_all(
        self, outputs: Iterable[Mapping[str, Array]], truths: Iterable[Mapping[str, Array]]
    ) -> "Distance":
        for ours, truth in zip(outputs, truths, strict=False):
            self.add(ours, truth)
        return self

    @property
    def error(self) -> float:
        """The relative error of the worst output."""
        return max((error.value for error in self._errors.values()), default=0.0)

    @property
    def is_vacuous(self) -> bool:
        """Says whether the float model's outputs were constant, so that agreeing proves nothing."""
        if self.samples > 1:
            return not self._have_truths_changed
        return all(truth.size != 1 and len(np.unique(truth)) < 2 for truth in self._first_truths)

    @property
    def scope(self) -> str | None:
        """Says what was compared, if that was not the task's own result."""
        return None

    def _own_figures(self) -> Figures:
        return {}

    @property
    def figures(self) -> Figures:
        """The figures, under the names that a verification has for them.

        All are ``None`` if an output was not finite.
        """
        found = {"relative_error": self.error, **self._own_figures()}
        is_finite = self.samples and math.isfinite(self.error)
        return {"kl": None, "top1_agreement": None} | (found if is_finite else dict.fromkeys(found))


class FeatureDistance(Distance):
    """Each output is one vector for its sample. The output with the lowest mean cosine counts."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[str, float] = {}

    def _measured(self, pairs: Pairs) -> Pairs:
        for name, pair in pairs.items():
            self._sums[name] = self._sums.get(name, 0) + cosine(*pair)
        return pairs

    def _own_figures(self) -> Figures:
        return {"cosine": min(self._sums.values(), default=0) / max(self.samples, 1)}


class ClassDistance(Distance):
    """The first output holds classes."""

    def __init__(self, classes: Classes) -> None:
        super().__init__()
        self._classes, self._kl, self._agreed = classes, 0.0, 0.0

    def _measured(self, pairs: Pairs) -> Pairs:
        (name, (ours, truth)), classes = next(iter(pairs.items())), self._classes
        if not np.isfinite(ours).all():
            ours = np.full_like(truth, np.nan, float)
        ours, truth = (by_class(v, classes).reshape(-1, classes.count) for v in (ours, truth))
        stride = -(-len(truth) // _MOST_PIXELS) | 1
        ours, truth = ours[::stride].astype(float), truth[::stride].astype(float)
        self._agreed += float((best_class(ours, classes) == best_class(truth, classes)).mean())
        p, q = (scores_of(values, classes).clip(0, 1) for values in (truth, ours))
        if classes.scores == "sigmoid" or not np.allclose(p.sum(axis=1), 1, atol=1e-3):
            p, q = np.hstack([p, 1 - p]), np.hstack([q, 1 - q])  # Each class is a yes or a no.
        self._kl += float((p * np.log((p + _LEAST_CHANCE) / (q + _LEAST_CHANCE))).sum(1).mean())
        if classes.scores == "softmax":  # Softmax ignores what all classes share.
            ours, truth = ours - ours.mean(1, keepdims=True), truth - truth.mean(1, keepdims=True)
        return pairs | {name: (ours, truth)}

    def _own_figures(self) -> Figures:
        count = max(self.samples, 1)
        return {"kl": max(self._kl / count, 0.0), "top1_agreement": self._agreed / count}
