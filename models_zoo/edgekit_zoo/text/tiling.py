"""How a vision-language checkpoint wants its pictures cut."""

from pathlib import Path

from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.bundle.vision import MAX_TILES, Tiling
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import optional_json
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel
from edgekit_zoo.vision.preprocessing import pixels_of_transformers

_DEFAULTS = {"resample": 1, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_IMAGE_TOKEN = "<image>"
_VIDEO_FRAMES = 64  # What SmolVLM2 was trained on.
_LARGEST_SIDE = 4096  # Of the reference processor.


def read_tiling(folder: Path, spec: LanguageModel, tokenizer: Tokenizer) -> Tiling | None:
    if (encoder := spec.encoder) is None:
        return None
    processor = Config(optional_json(path := folder / "processor_config.json"), str(path))
    if processor.size("image_seq_len", encoder.tokens) != encoder.tokens:
        processor.refuse("image_seq_len", f"differs from the encoder's {encoder.tokens}")
    values = processor.get("image_processor") or optional_json(folder / "preprocessor_config.json")
    if not values or not isinstance(values, dict):
        raise InputError(f"{folder} has no image processor. Add it with save_pretrained().")
    name = f"The image processor of {folder}"
    config, side = Config(values, name), encoder.tile_size
    if config.section("max_image_size").get("longest_edge") != side:
        config.refuse("max_image_size", f"differs from the encoder's {side}")
    longest = Config(config.section("size"), name).size("longest_edge")
    if longest % side or not config.flag("do_resize", True):
        config.refuse("size", f"must be applied, and be a multiple of {side}")
    vocabulary = tokenizer.vocabulary()
    if vocabulary.get(_IMAGE_TOKEN) != spec.image_token_id:
        raise InputError(f"The tokenizer of {folder} has no {_IMAGE_TOKEN} at image_token_id.")
    tiles = longest // side if config.flag("do_image_splitting", True) else 1
    # The model has learnt only those places that have a token.
    named = [n for n in range(2, MAX_TILES + 1) if f"<row_{n}_col_{n}>" in vocabulary]
    tiling = {
        **pixels_of_transformers(_DEFAULTS | values, name).model_dump(exclude_none=True),
        "tile_size": side,
        "tiles": tiles,
        "max_tiles": min(max([tiles, *named]), max(_LARGEST_SIDE // side, 1)),
        "tokens_per_tile": encoder.tokens,
        "image_token": _IMAGE_TOKEN,
        "image_token_id": spec.image_token_id,
        "boundary_token": "<fake_token_around_image>",
        "overview_token": "<global-img>",
        "video_frames": _VIDEO_FRAMES if spec.architecture == "smolvlm" else 0,
    }
    return validate(Tiling, tiling, name)
