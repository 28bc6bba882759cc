"""A tiny seeded Idefics3. Its chat template is model-written, with the habits of SmolVLM's."""

import transformers

from tests.support import tiny

TILE = 32
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}:{{ ' ' * (m.content[0].type != 'image') }}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)


def save(folder, video=False):
    """With ``video``, it is SmolVLM2."""
    tokenizer = tiny.tokenizer()
    places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer.add_tokens(["<global-img>", *places], special_tokens=True)
    tokenizer.backend_tokenizer.post_processor = None
    sizes = {"size": {"longest_edge": 4 * TILE}, "max_image_size": {"longest_edge": TILE}}
    if video:
        frames = transformers.SmolVLMVideoProcessor(**sizes, num_frames=64, fps=1)
        pictures = transformers.SmolVLMImageProcessorPil(**sizes)
        tokenizer.add_tokens(["<image>", "<fake_token_around_image>"], special_tokens=True)
        processor = transformers.SmolVLMProcessor(
            pictures, tokenizer, frames, 4, chat_template=TEMPLATE
        )
    else:
        pictures = transformers.Idefics3ImageProcessorPil(**sizes)
        processor = transformers.Idefics3Processor(pictures, tokenizer, 4, chat_template=TEMPLATE)
    text = tiny.model().config.to_dict() | {
        "vocab_size": 448,
        "max_position_embeddings": 4096 if video else 1024,
    }
    vision = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        "smolvlm" if video else "idefics3",
        text_config=text | {"tie_word_embeddings": False},
        vision_config=vision | {"image_size": TILE, "patch_size": 8, "num_hidden_layers": 2},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    network = tiny.randomized(transformers.AutoModelForImageTextToText.from_config(config))
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, network, processor
