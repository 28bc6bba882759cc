"""A language model's conversion: read, calibrate, transform, compile, verify."""

import os
from dataclasses import replace
from typing import Any

from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Manifest
from edgekit._text.chat_template import template_of
from edgekit_converters.output import Workspace
from edgekit_converters.recipe import GRAPH_KEYS, Recipe, unused_options
from edgekit_converters.targets import Target
from edgekit_converters.text import planning
from edgekit_converters.text.describe import describe_text
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.onnx_encoder import with_encoder
from edgekit_converters.text.pictured_answers import with_pictures
from edgekit_converters.text.schemes import SCHEMES, Job
from edgekit_converters.text.scratch import Scratch
from edgekit_converters.text.verification import verify, with_worst_layers
from edgekit_zoo.checkpoint import open_checkpoint


class TextConversion:
    @staticmethod
    def choose_quant(recipe: Recipe, target: Target) -> str:
        recipe.refuse(GRAPH_KEYS, "a language model")
        quant = target.cell("text", recipe.quant).quant
        recipe.warn_of(unused_options(quant), quant)
        return quant

    def __init__(
        self, source: Any, base: str | None, recipe: Recipe, quant: str, target: Target
    ) -> None:
        self._target = target
        self._checkpoint = checkpoint = open_checkpoint(os.fspath(source), base)
        self._settings = planning.settle(recipe, quant, target, checkpoint.spec)
        self._text = describe_text(checkpoint, self._settings)
        self._texts = planning.read_texts(checkpoint, self._settings, template_of(self._text))

    def build(self, work: Workspace) -> Manifest:
        checkpoint, settings, target = self._checkpoint, self._settings, self._target
        work.require_space(planning.least_bundle_bytes(checkpoint.spec, settings))
        original = FloatModel(checkpoint.spec, checkpoint.weights)
        model = replace(original, passes=planning.passes(checkpoint.spec, settings))
        job = Job(model, settings, self._texts.calibration, Scratch(work.scratch))
        scheme = SCHEMES[settings.quant](job)
        compiled = target.compile(job, scheme, work.bundle)
        if checkpoint.spec.encoder:
            compiled = with_encoder(compiled, model, settings.quant != "f32", work.bundle)

        runnable = Runnable(work.bundle, compiled.parts, compiled.plans, self._text)
        windows, method = self._texts.verification, target.cell("text", settings.quant).method
        outputs = target.execute(runnable, [window[:-1] for window in windows], work.scratch)
        result, reference = verify(outputs, original, windows, settings, method, compiled.scope)
        if checkpoint.spec.encoder:
            result = with_pictures(result, runnable, original, checkpoint.tokenizer)
        if result.status == "failed":
            result = with_worst_layers(result, model, scheme, windows[0], settings.context)

        definition = checkpoint.tokenizer_files.definition
        (work.bundle / self._text.tokenizer).write_text(definition, encoding="utf-8")
        return Manifest.model_construct(
            requires=["text", *compiled.requires],
            task="text",
            target=settings.target,
            quant=settings.quant,
            files={},
            parts=compiled.parts,
            plans=compiled.plans,
            text=self._text,
            source=checkpoint.source,
            recipe=settings.recorded(unused_options(settings.quant) | GRAPH_KEYS),
            layers=compiled.layers,
            verification=result,
            reference=reference,
            tools={},
        )
