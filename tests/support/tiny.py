"""Tiny seeded checkpoints, saved by transformers. Their chat templates are model-written."""

import copy
import json
import re
import shutil
from functools import cache

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.integrations.bitnet import pack_weights

from edgekit_converters.calibration.corpus import BUILT_IN_CALIBRATION

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCAB = 400
TEXT = (BUILT_IN_CALIBRATION / "prose.txt").read_text(encoding="utf-8")
IDS = np.random.default_rng(0).integers(4, VOCAB, 100).tolist()

# Each has the habits of that family's published template.
TEMPLATES = {
    "llama": (
        "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
        "<|turn|>system\nBe helpful.<|end|>\n{% endif %}"
        "<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    ),
    "mistral": (
        "{{ bos_token }}{% for m in messages %}"
        "{% if m.role == 'system' %}{{ raise_exception('No system messages') }}{% endif %}"
        "{% if m.role == 'user' %}[Q] {{ m.content }} [/Q]"
        "{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
    ),
    "qwen2": (
        "{{ bos_token }}Today is {{ strftime_now('%Y') }}.\n{% for m in messages %}\n"
        "  {% if tools is not none %}{{ tools | tojson }}{% endif %}\n"
        "<|turn|>{{ m.role }}\n{% generation %}{{ m.content }}{% endgeneration %}<|end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    ),
    "qwen3": (
        "{% for m in messages %}<|turn|>{{ m.role }}\n"
        "{% if m.role == 'assistant' and '</think>' in m.content %}"
        "{{ m.content.split('</think>')[-1].lstrip('\\n') }}{% else %}{{ m.content }}{% endif %}"
        "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    ),
    "gemma3_text": (
        "{{ bos_token }}{% set s = namespace(text='') %}{% for m in messages %}"
        "{% if m.role == 'system' %}{% set s.text = m.content + '\\n\\n' %}"
        "{% continue %}{% endif %}"
        "<|turn|>{{ 'model' if m.role == 'assistant' else m.role }}\n"
        "{{ s.text }}{{ m.content | trim }}<|end|>\n{% set s.text = '' %}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>model\n{% endif %}"
    ),
    "phi3": (
        "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}<|end|>\n{% endfor %}"
        "{{ '<assistant>\\n' if add_generation_prompt else eos_token }}"
    ),
}
RECURRENT = "lfm2", "qwen3_5_text", "mamba2", "granitemoehybrid", "falcon_h1", "lfm2_moe"
TEMPLATES |= dict.fromkeys((*RECURRENT, "granite", "bitnet"), TEMPLATES["llama"])
TEMPLATES |= {
    "smollm3": TEMPLATES["qwen3"],
}
TEMPLATES |= dict.fromkeys(("gemma2", "gemma4_text"), TEMPLATES["gemma3_text"])
TEMPLATES |= dict.fromkeys(("ministral", "ministral3"), TEMPLATES["phi3"])

_WINDOWED = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}
_GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
    "tie_word_embeddings": True,
}
_MAMBA = {"mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 10, "mamba_chunk_size": 32}
_FEATURES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": 12},
    "qwen2": _WINDOWED,
    "qwen3": {**_WINDOWED, "head_dim": 32},
    "gemma3_text": {
        "head_dim": 32,
        "sliding_window": 12,
        "layer_types": ["sliding_attention", "full_attention"],
        "query_pre_attn_scalar": 24,
        "final_logit_softcapping": 5.0,
    },
    "phi3": {"sliding_window": 12, "partial_rotary_factor": 0.75},
    "smollm3": {"num_hidden_layers": 4},
    "lfm2": {
        "num_hidden_layers": 3,
        "layer_types": ["conv", "full_attention", "conv"],
        "intermediate_size": 130,
        "block_multiple_of": 32,
    },
    "gemma2": {
        "head_dim": 32,
        "sliding_window": 12,
        "query_pre_attn_scalar": 24,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 5.0,
    },
    "gemma4_text": {
        "num_hidden_layers": 5,
        "layer_types": [
            "sliding_attention",
            "full_attention",
            *["sliding_attention"] * 2,
            "full_attention",
        ],
        "num_kv_shared_layers": 2,
        "head_dim": 16,
        "global_head_dim": 32,
        "sliding_window": 12,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": VOCAB,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 5.0,
    },
    "bitnet": {},
    "lfm2_moe": {
        "num_hidden_layers": 3,
        "layer_types": ["conv", "full_attention", "conv"],
        "num_dense_layers": 1,
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "routed_scaling_factor": 1.2,
    },
    "granite": _GRANITE,
    "ministral": {
        "head_dim": 16,
        "sliding_window": 12,
        "layer_types": ["full_attention", "sliding_attention"],
    },
    "ministral3": {
        "head_dim": 16,
        "max_position_embeddings": 4096,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 16.0,
            "original_max_position_embeddings": 256,
            "llama_4_scaling_beta": 0.1,
        },
    },
    "qwen3_5_text": {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 18,
        "linear_value_head_dim": 24,
    },
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 2, "state_size": 16, "chunk_size": 32},
    "granitemoehybrid": {
        **_GRANITE,
        **_MAMBA,
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "intermediate_size": 40,
        "shared_intermediate_size": 128,
    },
    "falcon_h1": {
        **_MAMBA,
        "mamba_d_ssm": 96,
        "mamba_rms_norm": True,
        "mlp_multipliers": [0.8, 1.2],
        "ssm_multipliers": [0.7, 1.3, 0.9, 1.1, 0.6],
        **{f"{of}_multiplier": 0.8 for of in ("lm_head", "attention_in", "ssm_out")},
        **{f"{of}_multiplier": 1.3 for of in ("embedding", "key", "attention_out", "ssm_in")},
    },
}


@cache
def _bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=["<pad>", "<s>", "<|end|>", "<|turn|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([TEXT], trainer)
    bpe.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return bpe.to_str()


def tokenizer(family="llama"):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_bpe()),
        bos_token="<s>",
        eos_token="<|end|>",
        chat_template=TEMPLATES[family],
    )


def model(family="llama", **overrides):
    """Makes a model with weights so large that the logits depend on every norm and bias too."""
    sizes = {
        "vocab_size": VOCAB,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    values = copy.deepcopy(sizes | _FEATURES[family] | overrides)
    if family == "mamba2":
        values = {
            key: value
            for key, value in values.items()
            if not key.endswith(("_attention_heads", "_value_heads"))
        }
    config = transformers.AutoConfig.for_model(family, **values)
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def randomized(network):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if "norm" in name.lower():
                weight += 0.2 * noise
            elif name.endswith(("A_log", "dt_bias")):  # Some heads forget soon, and some late.
                weight.copy_(noise - 1)
            else:
                weight.copy_(
                    noise * (0.3 if re.search("embed|lm_head|conv1d|[.]D$", name) else 0.1)
                )
        for name, buffer in network.named_buffers():
            if name.endswith(("layer_scalar", "expert_bias")):
                buffer += 0.2 * torch.randn(buffer.shape, generator=generator)
    return network.eval()


def save(folder, family="llama", network=None, **overrides):
    (network or model(family, **overrides)).save_pretrained(folder)
    tokenizer(family).save_pretrained(folder)
    return folder


def save_ternary(folder, linear_class="autobitlinear", **overrides):
    """Saves a BitNet as its makers publish it. Returns its twin with float weights."""
    network = model("bitnet", **overrides)
    tensors = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    for name, weight in network.state_dict().items():
        if name.endswith("_proj.weight"):
            scale = weight.abs().mean().bfloat16().float()[None]
            codes = (weight / scale).round().clamp(-1, 1)
            weight.copy_(codes * scale)
            tensors[name] = pack_weights(codes)
            tensors[f"{name}_scale"] = 1 / scale if linear_class == "bitlinear" else scale
    save(folder, "bitnet", network)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = {"quant_method": "bitnet", "linear_class": linear_class}
    edit_json(folder / "config.json", quantization_config=settings)
    return network


def save_thinker(folder, **generation):
    """Saves a model whose template opens the reasoning, unless ``enable_thinking`` is false."""
    opening = (
        "{% if add_generation_prompt %}<think>\n"
        "{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
    )
    save(folder, "qwen3")
    (folder / "chat_template.jinja").write_text("{{ mood }}" + TEMPLATES["qwen3"] + opening)
    edit_json(folder / "generation_config.json", **generation)
    return folder


def logits(network, ids=IDS):
    """Of a transformers model, or of the checkpoint in a folder."""
    if not isinstance(network, torch.nn.Module):
        network = transformers.AutoModelForCausalLM.from_pretrained(network, dtype=torch.float32)
    with torch.no_grad():
        return network(torch.tensor([ids])).logits[0].numpy()


def copy_of(folder, parent, name="copy"):
    return shutil.copytree(folder, parent / name)


def edit_json(path, change=None, **values):
    content = json.loads(path.read_text(encoding="utf-8"))
    if change:
        change(content)
    path.write_text(json.dumps(content | values), encoding="utf-8")
