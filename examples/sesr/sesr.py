"""Trains SESR-M5 to double a photo's size, and converts it. Converting collapses it.

    python examples/sesr/sesr.py photos/ sesr

SESR is from Bhardwaj et al., "Collapsible Linear Blocks for Super-Efficient Super Resolution".
"""

import random
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional

import edgekit

SCALE, CHANNELS, WIDE = 2, 16, 256
PATCH, BATCH, TILE = 32, 16, 128


class LinearBlock(nn.Module):
    """A wide convolution and a 1 x 1 one, with nothing between them, and perhaps a residual."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(inputs, WIDE, kernel, padding=kernel // 2, bias=False)
        self.project = nn.Conv2d(WIDE, outputs, 1)
        self.has_residual = inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.training:  # Multiplying the weights first gives the same gradients, far sooner.
            kernel = torch.tensordot(self.project.weight.flatten(1), self.expand.weight, 1)
            y = functional.conv2d(x, kernel, self.project.bias, padding="same")
        else:
            y = self.project(self.expand(x))
        return x + y if self.has_residual else y


class Sesr(nn.Module):
    """A super-resolution network that takes and gives brightness, from -1 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.first = LinearBlock(1, CHANNELS, 5)
        blocks = ((LinearBlock(CHANNELS, CHANNELS, 3), nn.PReLU(CHANNELS)) for _ in range(5))
        self.middle = nn.Sequential(*(module for pair in blocks for module in pair))
        self.last = LinearBlock(CHANNELS, SCALE**2, 5)
        for parameter in self.last.project.parameters():
            nn.init.zeros_(parameter)

    def forward(self, picture: torch.Tensor) -> torch.Tensor:
        features = self.first(picture)
        return functional.pixel_shuffle(
            self.last(self.middle(features) + features) + picture, SCALE
        )


def pair_of(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a photo's brightness at half its size, and whole."""
    with Image.open(path) as photo:
        whole = ImageOps.exif_transpose(photo).convert("L")
    width, height = (side // SCALE for side in whole.size)
    whole = whole.crop((0, 0, SCALE * width, SCALE * height))
    small = whole.resize((width, height), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(small)), torch.from_numpy(np.array(whole))


def patch_of(small: torch.Tensor, whole: torch.Tensor) -> list[torch.Tensor]:
    """Cuts the same place from both, and turns or mirrors it."""
    top, left = (random.randrange(side - PATCH + 1) for side in small.shape)
    turns, axes = random.randrange(4), random.choice([[], [0]])
    return [
        pixels[n * top :, n * left :][: n * PATCH, : n * PATCH].rot90(turns).flip(axes)[None]
        for n, pixels in ((1, small), (SCALE, whole))
    ]


def trained(photos: Path, steps: int) -> Sesr:
    files = (p for p in sorted(photos.rglob("*")) if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    pairs = [pair for pair in map(pair_of, files) if min(pair[0].shape) >= PATCH]
    if not pairs:
        raise click.UsageError(f"{photos} has no JPEG or PNG of {SCALE * PATCH} pixels or more.")
    random.seed(0)
    torch.manual_seed(0)
    model = Sesr()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, pct_start=0.05)
    with click.progressbar(range(steps), label="Training") as bar:
        for _ in bar:
            patches = (patch_of(*pair) for pair in random.choices(pairs, k=BATCH))
            small, whole = (torch.stack(side) / 127.5 - 1 for side in zip(*patches, strict=True))
            optimizer.zero_grad()
            functional.l1_loss(model(small), whole).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@click.option("--steps", default=5000, type=click.IntRange(40), show_default=True)
def main(photos: Path, output: Path, steps: int) -> None:
    if (source := output / "trained.pt2").exists():
        raise click.UsageError(f"{source} exists. Move it, or name another folder.")
    output.mkdir(parents=True, exist_ok=True)
    example = torch.zeros(1, 1, TILE, TILE)
    torch.export.save(torch.export.export(trained(photos, steps), (example,)), source)
    options = {"task": "image-to-image", "preprocess": "symmetric", "calibration": photos}
    for quant in ("f32", "w8a8"):
        made = edgekit.convert(source, output=output / quant, quant=quant, **options)
        click.echo(f"{made.bundle}: {made.verification.psnr_to_float_db:.1f} dB from the source")


if __name__ == "__main__":
    main()
