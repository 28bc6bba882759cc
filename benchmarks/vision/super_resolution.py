"""What examples/sesr made, on photos that it has not seen.

python examples/sesr/sesr.py photos/calibration sesr
python -m benchmarks.vision.super_resolution sesr --data photos/evaluation
"""

from pathlib import Path

import click
import numpy as np
import torch

import edgekit
from benchmarks.harness.commands import FOLDER
from edgekit.bundle.folder import open_bundle
from edgekit.vision.pictures import open_picture
from edgekit_converters.evaluation.graphs import evaluate
from edgekit_converters.tasks.datasets.class_folders import pictures_under

_COMPARED = 8


@click.command(help=__doc__)
@click.argument("folder", type=FOLDER)
@click.option("--data", required=True, type=FOLDER)
def main(folder: Path, data: Path) -> None:
    photos = [open_picture(path) for path in pictures_under(data)[:_COMPARED]]
    trained, model = (
        torch.export.load(folder / "trained.pt2").module(),
        edgekit.load(folder / "f32"),
    )
    with torch.no_grad():
        tiles = map(model.preprocess, photos)
        off = max(
            np.abs(model.run(x)["output"] - trained(torch.tensor(x)).numpy()).max() for x in tiles
        )
    before = sum(parameter.numel() for parameter in trained.parameters())
    after = sum(np.prod(layer.shape) for layer in open_bundle(folder / "f32").manifest.layers)
    click.echo(f"{before:,} parameters became {after:,} weights")
    click.echo(f"Collapsed, it is within {off:.1e} of its trained form")
    for quant in ("f32", "w8a8"):
        # Tiles fall elsewhere on a photo that lacks its first rows and columns.
        model, shift, margin = edgekit.load(folder / quant), 37, 32
        pairs = ((p, p.crop((shift, shift, *p.size))) for p in photos)
        made = ([np.asarray(model.predict(x), int) for x in pair] for pair in pairs)
        seam = max(np.abs(a[2 * shift :, 2 * shift :] - b)[margin:, margin:].max() for a, b in made)
        result = evaluate(open_bundle(folder / quant), data)
        click.echo(
            f"{quant}: {result['psnr_db']:.2f} dB, bicubic {result['bicubic_psnr_db']:.2f} dB, on "
            f"{result['samples']} photos. Moving tiles changes a pixel by up to {seam} levels."
        )


if __name__ == "__main__":
    main()
