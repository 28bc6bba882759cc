"""A plain Llama, exported by each vendor's own tools. Each export runs in a process of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

#: The longest workload fits. Files with a fixed context all get this one.
CONTEXT = 2304

#: From a checkpoint's names to those that ExecuTorch's exporter reads.
_EXECUTORCH_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{role}_proj": f"attention.w{role}" for role in "qkvo"},
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}


def _python(*arguments: object, folder: Path) -> None:
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)


def _litert(source: Path, bits: int, folder: Path) -> None:
    recipe = "dynamic_wi8_afp32" if bits == 8 else "dynamic_wi4b32_afp32"
    # The exporter's patches do not fit transformers' downloadable kernels, and it imports
    # TensorFlow for a schema that LiteRT has too.
    script = f"""import sys, ai_edge_litert.schema_py_generated
sys.modules |= {{"kernels": None, "tensorflow.lite.python": ai_edge_litert}}
import transformers
transformers.PreTrainedModel.set_use_kernels = lambda *arguments: None
from litert_torch.generative.export_hf.export import export
export(sys.argv[1], ".", cache_length={CONTEXT}, quantization_recipe={recipe!r})"""
    _python("-c", script, source, folder=folder)


def _onnx(source: Path, bits: int, folder: Path) -> None:
    options = "-i", source, "-o", folder, "-p", f"int{bits}", "-e", "cpu"
    _python("-m", "onnxruntime_genai.models.builder", *options, folder=folder)


def _executorch(source: Path, bits: int, folder: Path) -> None:
    """Exports as the vendor's `llama_xnnpack.yaml` does, with groups that divide the widths."""
    import torch
    from safetensors.torch import load_file

    config, weights = json.loads((source / "config.json").read_bytes()), {}
    for name, values in load_file(source / "model.safetensors").items():
        for theirs, renamed in _EXECUTORCH_NAMES.items():
            name = name.replace(theirs, renamed)
        weights[name] = values.float()
    torch.save(weights | {"output.weight": weights["tok_embeddings.weight"]}, folder / "in.pth")
    sizes = {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "n_layers": config["num_hidden_layers"],
        "norm_eps": config["rms_norm_eps"],
        "use_hf_rope": True,
        **{key: config[key] for key in ("rope_theta", "vocab_size")},
    }
    (folder / "sizes.json").write_text(json.dumps(sizes))
    ends = {"get_bos_id": config["bos_token_id"], "get_eos_ids": [config["eos_token_id"]]}
    quantization = {"qmode": "8da4w", "group_size": 32, "embedding_quantize": "4,32"}
    if bits == 8:
        quantization = {"pt2e_quantize": "xnnpack_dynamic", "embedding_quantize": "8,0"}
    options = {
        "base": {"checkpoint": "in.pth", "params": "sizes.json", "metadata": json.dumps(ends)},
        "model": {"use_sdpa_with_kv_cache": True, "use_kv_cache": True, "dtype_override": "fp32"},
        "export": {
            "max_seq_length": 128,
            "max_context_length": CONTEXT,
            "output_name": "model.pte",
        },
        "quantization": quantization,
        "backend": {"xnnpack": {"enabled": True, "extended_ops": True}},
    }
    (folder / "export.yaml").write_text(json.dumps(options))
    _python(
        "-m", "executorch.extension.llm.export.export_llm", "--config", "export.yaml", folder=folder
    )
    (folder / "in.pth").unlink()
    (folder / "tokenizer.json").write_bytes((source / "tokenizer.json").read_bytes())


#: By the target that competes with it: the exporter, and the file that it writes.
EXPORTERS: dict[str, tuple[Callable[[Path, int, Path], None], str]] = {
    "litert": (_litert, "model.litertlm"),
    "executorch": (_executorch, "model.pte"),
    "onnx": (_onnx, "model.onnx"),
}


def exported(hub_id: str, target: str, bits: int, work: Path) -> Path:
    """Returns the vendor's file in 8 or 4 bits. One from an earlier run is used again."""
    export, file = EXPORTERS[target]
    if not (folder := work.absolute() / f"vendor-{target}-{bits}").exists():
        source = snapshot_download(hub_id, allow_patterns=["*.json", "*.safetensors", "*.txt"])
        scratch = Path(tempfile.mkdtemp(dir=work)).absolute()
        export(Path(source), bits, scratch)
        scratch.rename(folder)
    return folder / file
