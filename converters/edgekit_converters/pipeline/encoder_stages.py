"""The stages for a model that reads a whole text at once: an embedding model."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.bundle.verification import Verification
from edgekit.bundle.vision import Expected, Probe
from edgekit.common.host import default_threads
from edgekit.errors import InputError
from edgekit.runner.references import probe_error
from edgekit.tasks.embedding import open_embedder
from edgekit_converters.calibration.corpus import BUILT_IN_VERIFICATION
from edgekit_converters.models.float_encoder import float_embedder, vectors_of
from edgekit_converters.models.formats import FloatMatrix, Matrix, MatrixScheme, WeightGrid
from edgekit_converters.pipeline.stages import Verified
from edgekit_converters.quantizers.blocks import round_to_nearest
from edgekit_converters.recipe import GIVEN_DATA, GRAPH_KEYS, TEXT_KEYS, Recipe
from edgekit_converters.storage.cache import Cache
from edgekit_converters.storage.workspace import Workspace
from edgekit_converters.targets import Compiled, Target
from edgekit_converters.tasks.bars import BARS
from edgekit_converters.verification.embeddings import figures_of, texts_of
from edgekit_converters.verification.gate import judged
from edgekit_converters.verification.text_library.vectors import start_for_embedder
from edgekit_converters.verification.verifier import Verifier
from edgekit_zoo.blocks import Linear
from edgekit_zoo.text.embedding_checkpoint import open_encoder

_IDLE = (GRAPH_KEYS | TEXT_KEYS | {"calibration", "max_kl", "max_wide_share"}) - {
    "block_size",
    "max_error",
    "min_cosine",
}
_BLOCK_SIZE = 128
_PROBE_FILE = "probe.txt"
#: ``bench`` times this, and checks its vector.
_PROBE = "The last ferry leaves the harbour at nine, so pack the tent and the maps before supper."


class EncoderStages:
    @staticmethod
    def choose_quant(recipe: Recipe, target: Target) -> str:
        recipe.refuse(_IDLE, "an embedding model")
        return target.checked_quant("encoder", recipe.quant)

    def __init__(self, source: Any, base: str | None, recipe: Recipe, target: Target) -> None:
        if base:
            raise InputError("`base=` is for language models.")
        self._checkpoint = open_encoder(os.fspath(source))
        self._recipe = recipe
        self._target = target
        self._texts = texts_of(recipe.verify_data or BUILT_IN_VERIFICATION)

    def transform(self, work: Workspace, cache: Cache) -> None:
        """Leaves the model as it is: its norms have biases, so no rotation fits."""
        self._library_check = start_for_embedder(self._checkpoint)

    def quantize(self, model: None) -> MatrixScheme:
        def scheme(linear: Linear) -> Matrix:
            if self._recipe.quant == "f32":
                return FloatMatrix(linear.weight)
            return round_to_nearest(
                linear.weight, WeightGrid(8, self._recipe.block_size or _BLOCK_SIZE)
            )

        return scheme

    def compile(self, model: MatrixScheme, work: Workspace) -> Compiled:
        checkpoint = self._checkpoint
        assert self._target.encoders is not None
        (work.bundle / checkpoint.record.tokenizer).write_text(checkpoint.tokenizer, "utf-8")
        return self._target.encoders(checkpoint, model, str(self._recipe.quant), work.bundle)

    def verify(
        self, model: MatrixScheme, compiled: Compiled, verifier: Verifier, work: Workspace
    ) -> Verified:
        checkpoint, recipe = self._checkpoint, self._recipe
        embedder = open_embedder(
            work.bundle, verifier.parts[0], checkpoint.record, default_threads()
        )
        reference, texts = float_embedder(checkpoint), [*self._texts, _PROBE]
        *ours, our_probe = vectors_of(embedder, texts, "Verifying")
        *truths, true_probe = vectors_of(reference, texts, "Running the float model")
        bar = recipe.bar(BARS["embedding"][str(recipe.quant)])
        if bar.min_cosine is None:  # Vectors of length 1 that are so far apart have this cosine.
            bar = replace(bar, min_cosine=max(1 - (bar.max_error or 0) ** 2 / 2 - 1e-6, 1e-6))
        result = Verification(
            status="failed",
            method=verifier.method,
            data=GIVEN_DATA if recipe.verify_data else "built-in text",
            samples=len(truths),
            kl=None,
            top1_agreement=None,
            library_check=self._library_check(reference),
            **vars(bar),
            **figures_of(np.array(ours), np.array(truths)),
        )
        (work.bundle / _PROBE_FILE).write_text(_PROBE, "utf-8")
        expected = [Expected(stride=1, values=np.nan_to_num(true_probe).tolist())]
        own_error = np.nan_to_num(probe_error(expected, [our_probe]))
        probe = Probe(input=_PROBE_FILE, expected=expected, max_error=2 * own_error + 1e-4)
        return Verified(
            "embedding",
            checkpoint.source,
            recipe.recorded(_IDLE),
            judged(result),
            probe=probe,
            embedding=checkpoint.record,
        )
