"""The bundles that benchmarks convert once and share."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import edgekit
from edgekit_zoo.origins.locate import locate

WORK = "bundles/targets"


def bundle_at(work: Path, model: str, target: str, quant: str, **options: Any) -> Path:
    folder = work / f"{Path(model).name}-{target}-{quant}"
    if not folder.exists():
        with suppress(edgekit.VerificationError):  # The table shows it.
            edgekit.convert(model, output=folder, target=target, quant=quant, keep=True, **options)
    return folder


def seeded_bundles(name: str, shape: dict[str, Any], work: Path, *targets: str) -> list[Path]:
    """Converts a language model with seeded weights, and with SmolLM2's tokenizer."""
    folders = [work / f"{name}-{target}" for target in targets]
    if not all(map(Path.exists, folders)):
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**shape, tie_word_embeddings=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(locate("smollm2-135m").folder)
        with tempfile.TemporaryDirectory() as source:
            build: Any = transformers.AutoModelForCausalLM.from_config
            build(config, dtype=torch.bfloat16).save_pretrained(source)
            tokenizer.save_pretrained(source)
            for target, folder in zip(targets, folders, strict=True):
                edgekit.convert(source, output=folder, target=target, min_agreement=0, max_kl=9)
    return folders
