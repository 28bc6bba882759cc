"""How near any runtime's outputs for a folder of photos are to the float model's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgekit
from benchmarks.peers.vision_runtimes import Compute
from edgekit.bundle.folder import open_bundle
from edgekit.common.arrays import Array
from edgekit_converters.tasks import task_of
from edgekit_converters.tasks.scoring.distance import cosine

#: Rounding to bfloat16 or float16 gives many times this relative error.
_MOST_FLOAT32_ERROR, _PHOTOS_FOR_FLOAT = 2e-4, 3


@dataclass(frozen=True)
class Likeness:
    """The photos and the float model's outputs wait on disk, so that other processes can score."""

    float_bundle: Path
    data: Path
    pixels_file: Path
    threads: int

    @property
    def pixels(self) -> Array:
        return np.asarray(np.load(self.pixels_file, mmap_mode="r"))

    @property
    def _truths_file(self) -> Path:
        return self.float_bundle.with_name("truths.npz")

    def store(self) -> None:
        if self.pixels_file.exists():
            return
        model = edgekit.load(self.float_bundle, threads=self.threads)
        np.save(self.pixels_file, list(map(model.preprocess, sorted(self.data.rglob("*.jpg")))))
        if not self._truths_file.exists():
            outputs = [model.run(pixels).values() for pixels in self.pixels]
            np.savez(self._truths_file, *map(np.array, zip(*outputs, strict=True)))

    def _outputs(self, compute: Compute, most: int | None = None) -> list[list[list[Array]]]:
        """Returns the outputs of ``compute`` and of the float model, for each photo."""
        with np.load(self._truths_file) as stored:
            truths = list(map(list, zip(*stored.values(), strict=True)))
        return [[compute(np.array(pixels)) for pixels in self.pixels[:most]], truths[:most]]

    def of_float(self, compute: Compute) -> str:
        """Raises ``ValueError`` unless a runtime computes the float model, and in float32."""
        ours, truths = (
            np.concatenate([output.ravel() for outputs in side for output in outputs])
            for side in self._outputs(compute, _PHOTOS_FOR_FLOAT)
        )
        if ours.shape != truths.shape:
            raise ValueError("its outputs have other shapes than the float model's")
        error = np.linalg.norm(ours - truths) / np.linalg.norm(truths)
        if not error < _MOST_FLOAT32_ERROR:
            raise ValueError(f"its outputs are {error:.2%} from the float model's")
        return "float32"

    def of(self, compute: Compute) -> str:
        manifest, sides = open_bundle(self.float_bundle).manifest, self._outputs(compute)
        if manifest.source.random_weights:
            # Seeded logits are mostly the same for every photo, which flatters a plain cosine.
            ours, truths = (np.array([outputs[0] for outputs in side], float) for side in sides)
            cosines = map(cosine, ours - ours.mean(axis=0), truths - truths.mean(axis=0))
            return f"centred cosine {np.mean(list(cosines)):.3f}"
        names = [port.name for port in manifest.outputs]
        named = ([dict(zip(names, outputs, strict=True)) for outputs in side] for side in sides)
        distance = task_of(manifest).distance(manifest.meaning).add_all(*named)
        if (figures := distance.figures)["relative_error"] is None:
            return "not finite"
        if manifest.features:
            return f"cosine {figures['cosine']:.3f}"
        return f"{figures['top1_agreement']:.1%}, KL {figures['kl']:.4f}"
