"""Tiny seeded checkpoints, saved by transformers. Their chat templates are model-written."""

import copy
import json
import shutil
from functools import cache

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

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
TEMPLATES |= {"smollm3": TEMPLATES["qwen3"], "lfm2": TEMPLATES["llama"]}

_WINDOWED = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}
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
    """Its weights are large enough that the logits depend on every part, norms and biases too."""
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
    config = transformers.AutoConfig.for_model(family, **values)
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def randomized(network):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if "norm" in name:
                weight += 0.2 * noise
            else:
                weight.copy_(noise * (0.3 if "embed" in name or "lm_head" in name else 0.1))
    return network.eval()


def save(folder, family="llama", network=None, **overrides):
    (network or model(family, **overrides)).save_pretrained(folder)
    tokenizer(family).save_pretrained(folder)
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
