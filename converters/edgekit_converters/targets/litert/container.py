"""The ``.litertlm`` file: a model, its tokenizer, its stop tokens and its chat template."""

from pathlib import Path
from typing import Any

import litert_lm_builder
from litert_lm_builder.runtime.proto import llm_metadata_pb2

from edgekit_converters.emitters.litert.decoder import write_decoder
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import DecoderSettings
from edgekit_converters.targets.litert.placement import placement_of
from edgekit_converters.targets.litert.prompting import Prompting


def write_container(
    path: Path, model: StoredDecoder, settings: DecoderSettings, prompting: Prompting, scratch: Path
) -> dict[str, Any]:
    """Returns the fields of its part."""
    scratch.mkdir(parents=True, exist_ok=True)
    write_decoder(model, settings, graphs := scratch / "model.tflite")
    (metadata := scratch / "metadata.pb").write_bytes(_metadata(prompting, settings.context))
    (tokenizer := scratch / "tokenizer.json").write_text(prompting.tokenizer, "utf-8")
    builder = litert_lm_builder.LitertLmFileBuilder()
    builder.add_llm_metadata(str(metadata))
    builder.add_hf_tokenizer(str(tokenizer))
    # The GPU back end would otherwise compute in float16, which the gate has not checked.
    kind = litert_lm_builder.TfLiteModelType.PREFILL_DECODE
    builder.add_tflite_model(str(graphs), kind, prefer_activation_type="fp32")
    with path.open("wb") as file:
        builder.build(file)
    placed = placement_of(graphs)
    return placed | {"settings": placed["settings"] | {"signature": "LiteRT-LM"}}


def _metadata(prompting: Prompting, context: int) -> bytes:
    metadata = llm_metadata_pb2.LlmMetadata(max_num_tokens=context)
    metadata.llm_model_type.generic_model.SetInParent()
    metadata.jinja_prompt_template = prompting.template
    if prompting.start_ids:
        metadata.start_token.token_ids.ids.extend(prompting.start_ids)
    for token in prompting.stop_ids:
        metadata.stop_tokens.add().token_ids.ids.append(token)
    if prompting.stop_text:
        metadata.stop_tokens.add().token_str = prompting.stop_text
    return bytes(metadata.SerializeToString())
