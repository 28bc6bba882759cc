"""What ONNX Runtime GenAI needs to load a bundle's folder.

Our own graph takes embeddings, positions and rotary tables, which GenAI cannot give. So it gets a
second graph over the same file of weights, with those worked out inside.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from edgekit.binding.chat import chat_of, stop_ids_of
from edgekit.bundle.manifest import StockRunner
from edgekit.files.models.genai_config import GENAI_CONFIG
from edgekit.llm.decoders.arrays import rope_tables
from edgekit_converters.emitters.onnx.builder import Builder, write_model
from edgekit_converters.models.onnx_format import IR_VERSION
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.targets.chat.portable_template import portable_template
from edgekit_converters.targets.chat.tokenizer_config import write_tokenizer_config
from edgekit_converters.toolchains import contained
from edgekit_converters.toolchains.stock_runners import GENAI, RUNNERS, genai_renders

_FILE = "model.onnx"
_CACHE_NAMES = {"keys": "%d.key", "values": "%d.value"}
#: Static int8 products would otherwise saturate on an x86 CPU without VNNI.
_EXACT_SUMS = {
    "session.x64quantprecision": "1",
    "optimization.disable_specified_optimizers": "ConstantSharing",
}


def add_genai_files(
    graph: Builder, job: DecoderConversion, folder: Path, providers: list[str]
) -> StockRunner | None:
    """Rewrites ``graph``, which has been saved already.

    GenAI takes only text, and keeps only a KV cache of one shape for each layer.
    """
    has_other_caches = {
        "values that layers share",
        "KV caches of several shapes",
    } & job.model.spec.needs
    if job.text.recurrent_states or job.text.tiling or has_other_caches:
        return None
    _take_genais_ports(graph, job)
    model = ir.Model(graph.graph, ir_version=IR_VERSION)
    common.TopologicalSortPass()(model)
    common.RemoveUnusedNodesPass()(model)
    write_model(model, folder / _FILE)
    options: dict[str, Any] = {"provider_options": [{name: {}} for name in providers]}
    if any(node.op_type == "MatMulIntegerToFloat" for node in graph.graph):
        options |= _EXACT_SUMS
    (folder / GENAI_CONFIG).write_text(json.dumps(_config(job, options), indent=1), "utf-8")
    _write_template(job, folder)
    return StockRunner(name=GENAI, graph=_FILE)


def _write_template(job: DecoderConversion, folder: Path) -> None:
    """Tools get the checkpoint's own template, unless GenAI could then render no chat at all."""
    files, chat = job.checkpoint.tokenizer_files, chat_of(job.text, job.checkpoint.tokenizer)
    template = portable_template(job.text, chat, with_tools=files.chat_template or "")
    write_tokenizer_config(replace(files, chat_template=template), folder)
    if chat and find_spec(RUNNERS[GENAI].module):
        (folder / job.text.tokenizer).write_text(files.definition, "utf-8")
        if not contained.call(GENAI, genai_renders, folder):
            template = portable_template(job.text, chat)
            write_tokenizer_config(replace(files, chat_template=template), folder)


def _take_genais_ports(graph: Builder, job: DecoderConversion) -> None:
    inputs, outputs = graph.graph.inputs, graph.graph.outputs
    ours = list(zip(graph.inputs, inputs, strict=True))
    ids, mask = (
        ir.val(name, ir.DataType.INT64, [1, size])
        for name, size in (("input_ids", "tokens"), ("attention_mask", "length"))
    )
    graph.scope = "genai"
    derived = _derived(graph, job, ids, mask)
    inputs[:] = [ids, mask, *(value for port, value in ours if port.role in _CACHE_NAMES)]
    for port, value in ours:
        if port.role in _CACHE_NAMES:
            _name_cache(value, f"past_key_values.{_CACHE_NAMES[port.role] % port.index}", "past")
        else:
            value.replace_all_uses_with(derived[port.role, port.index])
    for place, port in enumerate(graph.outputs):
        if port.role in _CACHE_NAMES:
            _name_cache(outputs[place], f"present.{_CACHE_NAMES[port.role] % port.index}", "length")
        else:
            logits, shape = graph.reshape(outputs[place], 1, 1, -1), [1, 1, job.text.vocab_size]
            logits.name, logits.dtype, logits.shape = "logits", ir.DataType.FLOAT, ir.Shape(shape)
            outputs[place] = logits


def _derived(
    graph: Builder, job: DecoderConversion, ids: ir.Value, mask: ir.Value
) -> Mapping[tuple[str, int], ir.Value]:
    """Returns what takes the place of each of our inputs, by its role and index."""
    one, text = graph.constant(1, np.int64), job.text
    tokens, length = graph.op("Size", ids), graph.op("Size", mask)
    positions = graph.op("Range", graph.op("Sub", length, tokens), length, one)
    no_embeddings = ir.tensor(np.empty((0, text.hidden_size), np.float32), name="no_embeddings")
    by_role = {
        "token_ids": graph.reshape(ids, -1),
        "embeddings": graph.initializer(no_embeddings),
        "positions": graph.reshape(positions, 1, -1),
        "length": graph.cast(length, "int32"),
        "last_slot": graph.cast(graph.reshape(graph.op("Sub", length, one), 1), "int32"),
        "logit_rows": graph.reshape(graph.op("Sub", tokens, one), 1),
    }
    derived = {(role, 0): value for role, value in by_role.items()}
    for index, rope in enumerate(text.ropes):
        tables = map(graph.constant, rope_tables(rope, text.context_length))
        derived |= zip([("rope_cos", index), ("rope_sin", index)], tables, strict=True)
    return derived


def _name_cache(value: ir.Value, name: str, slots: str) -> None:
    assert value.shape is not None
    value.name, value.shape = name, ir.Shape([*value.shape[:2], slots, value.shape[3]])


def _config(job: DecoderConversion, session_options: dict[str, Any]) -> dict[str, Any]:
    text, tokenizer, [attention, *_] = job.text, job.checkpoint.tokenizer, job.model.spec.attentions
    stop_ids = stop_ids_of(text, chat_of(text, tokenizer))
    # GenAI masks every token that equals the padding, so that must be one that no prompt holds.
    special = {"pad_token_id": text.vocab_size, "eos_token_id": stop_ids or [text.vocab_size]}
    decoder = {
        "filename": _FILE,
        "session_options": session_options,
        "hidden_size": text.hidden_size,
        "head_size": attention.head_dim,
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "num_hidden_layers": text.kv_cache.layers,
    }
    sizes = {"vocab_size": text.vocab_size, "context_length": text.context_length}
    return {
        "model": {"type": "decoder", **sizes, **special, "decoder": decoder},
        "search": {"max_length": text.context_length, "past_present_share_buffer": True},
    }
