"""A language model's conversion: read, calibrate, transform, compile, verify."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Manifest, Reference, Verification
from edgekit._errors import InputError
from edgekit._output.bundles import Workspace
from edgekit._text.chat_template import template_of
from edgekit_converters.cache import Cache
from edgekit_converters.recipe import GRAPH_KEYS, Recipe, unused_options
from edgekit_converters.rehearsal import Rehearsal, logits_of, rehearse, verifiable_chunk
from edgekit_converters.targets import Target
from edgekit_converters.text import planning
from edgekit_converters.text.chunk_sizes import AtSize, passage_for
from edgekit_converters.text.describe import describe_text
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.passes.quantize_cache import QuantizeCache
from edgekit_converters.text.pictured_answers import with_pictures
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.scratch import Scratch
from edgekit_converters.text.verification import float_truths, verify, with_worst_layers
from edgekit_zoo.checkpoint import open_checkpoint


class TextConversion:
    @staticmethod
    def choose_quant(recipe: Recipe, target: Target) -> str:
        recipe.refuse(GRAPH_KEYS, "a language model")
        if recipe.task not in (None, "text"):
            raise InputError(f"This is a language model, so its task is text, not {recipe.task}.")
        quant = target.cell("text", recipe.quant).quant
        recipe.warn_of(_idle(recipe, quant, target), quant)
        return quant

    def __init__(
        self, source: Any, base: str | None, recipe: Recipe, quant: str, target: Target
    ) -> None:
        assert target.text is not None
        self._target, self._backend = target, target.text
        self._chunk_is_given = recipe.chunk is not None
        self._checkpoint = checkpoint = open_checkpoint(os.fspath(source), base)
        self._settings = planning.settle(recipe, quant, target, checkpoint.spec)
        longest = planning.longest_context(checkpoint.spec, target.text)
        self._text = describe_text(checkpoint, self._settings, longest)
        self._texts = planning.read_texts(checkpoint, self._settings, template_of(self._text))

    def build(self, work: Workspace, cache: Cache) -> Manifest:
        checkpoint, settings, backend = self._checkpoint, self._settings, self._backend
        work.require_space(planning.least_bundle_bytes(checkpoint.spec, settings))
        original = FloatModel(checkpoint.spec, checkpoint.weights)
        model = replace(original, passes=planning.passes(checkpoint.spec, settings))
        job = Job(
            checkpoint, model, settings, self._texts.calibration, Scratch(work.scratch), cache
        )
        scheme = backend.schemes[settings.quant](job)
        if settings.kv_cache == "int8" and job.calibration:
            rounding = QuantizeCache.calibrated(model, job.calibration.windows, settings.context)
            job = replace(job, model=replace(model, passes=[*model.passes, rounding]))
        compiled = backend.compile(job, scheme, work.bundle)
        if settings.kv_cache == "int8":
            requires = [*compiled.requires, "int8-kv-cache"]
            compiled = replace(compiled, requires=requires, kv_dtype="int8")
        if checkpoint.spec.encoder and backend.add_encoder:
            compiled = backend.add_encoder(compiled, job, work.bundle)

        kv_cache = self._text.kv_cache.model_copy(update={"dtype": compiled.kv_dtype})
        longest = settings.context if compiled.fixed_context else self._text.max_context_length
        text = self._text.model_copy(update={"kv_cache": kv_cache, "max_context_length": longest})
        declared = self._target.cell("text", settings.quant).method
        here = rehearse(self._target.toolchain, compiled.parts, declared)
        runnable = Runnable(work.bundle, here.parts, compiled.plans, text)
        if math.isfinite(backend.macs_to_verify):
            runnable = self._with_verifiable_chunk(runnable, here)
        result, reference = self._verify(job, original, runnable, here, compiled.scope)
        if result.status == "failed":
            window = self._texts.verification[0]
            result = with_worst_layers(result, model, scheme, window, settings.context)

        definition = checkpoint.tokenizer_files.definition
        (work.bundle / self._text.tokenizer).write_text(definition, encoding="utf-8")
        return Manifest.model_construct(
            requires=["text", *compiled.requires],
            task="text",
            target=settings.target,
            quant=settings.quant,
            files={},
            parts=here.recorded(work.bundle, compiled.parts),
            plans=compiled.plans,
            text=runnable.text,
            source=checkpoint.source,
            recipe=settings.recorded(_idle(settings, settings.quant, self._target) | GRAPH_KEYS),
            layers=compiled.layers,
            verification=result,
            reference=reference,
            tools={},
        )

    @property
    def _most_tokens(self) -> float:
        """That verification can afford on a CPU."""
        weights = sum(math.prod(shape) for _, shape in self._checkpoint.spec.tensors())
        return self._backend.macs_to_verify / weights

    def _with_verifiable_chunk(self, model: Runnable, here: Rehearsal) -> Runnable:
        """A bundle offers only what was verified, and a GPU's runtime may have only a CPU here."""
        chunk = model.text.chunk
        if not self._chunk_is_given and self._most_tokens < 4 * chunk:
            chunk = min(chunk, planning.DEFAULT_CHUNK)
        [chunk] = here.stream(verifiable_chunk, model, chunk)
        return replace(model, text=model.text.model_copy(update={"chunk": chunk}))

    def _verify(
        self, job: Job, source: FloatModel, model: Runnable, here: Rehearsal, scope: str | None
    ) -> tuple[Verification, Reference]:
        windows, backend, spec = self._texts.verification, self._backend, source.spec
        inputs, most_tokens = [window[:-1] for window in windows], self._most_tokens
        passage = passage_for(windows, model.text.chunk, job.settings.context)
        outputs: Iterator[Array | AtSize]
        if backend.execute:  # Its graphs are compiled for one size of chunk.
            outputs = backend.execute(model, inputs)
        else:
            outputs = here.stream(logits_of, model, inputs, passage, most_tokens)
        truths = float_truths(job, source, windows, passage)
        result, reference = verify(outputs, truths, windows, job, here.method, scope or here.scope)
        if spec.encoder:
            tokenizer = job.checkpoint.tokenizer_files.definition
            slow = most_tokens < sum(map(len, inputs))
            [result] = here.stream(with_pictures, result, model, source, tokenizer, slow)
        return result, reference


def _idle(recipe: Recipe, quant: str, target: Target) -> set[str]:
    assert target.text is not None
    return unused_options(quant, recipe.kv_cache) | set(target.text.idle)
