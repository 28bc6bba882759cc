"""A synthetic task that a small network learns in seconds: which shape is in the picture."""

from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw
from timm.models._efficientnet_blocks import SqueezeExcite
from timm.models._efficientnet_builder import decode_arch_def
from timm.models.mobilenetv3 import MobileNetV3

CLASSES = ["bar", "cross", "disc", "ring"]
SIDE = 64
PREPROCESS = f"symmetric size={SIDE} crop_pct=1"


def picture(seed):
    """Draws a picture whose class is the seed modulo 4."""
    random = np.random.RandomState(seed)
    noise = random.normal(random.uniform(30, 110, 3), 12, (SIDE, SIDE, 3))
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    pen, colour = ImageDraw.Draw(image), tuple(random.randint(150, 256, 3))
    (x, y), r = random.uniform(26, 38, 2), random.uniform(12, 19)
    name = CLASSES[seed % 4]
    if name in ("bar", "cross"):
        pen.line([x - r, y, x + r, y], colour, 6)
    if name == "cross":
        pen.line([x, y - r, x, y + r], colour, 6)
    if name in ("disc", "ring"):
        pen.ellipse([x - r, y - r, x + r, y + r], colour if name == "disc" else None, colour, 3)
    return image


def batch(seeds):
    pixels = np.stack([np.asarray(picture(seed)) for seed in seeds])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def folder(path, seeds, by_class=False):
    for seed in seeds:
        place = path / CLASSES[seed % 4] if by_class else path
        place.mkdir(parents=True, exist_ok=True)
        picture(seed).save(place / f"{seed}.png")
    return path


def trained():
    """MobileNetV3's blocks, but few of them."""
    stages = [
        ["ds_r1_k3_s2_e1_c16_se0.25_nre"],
        ["ir_r2_k3_s2_e3_c24_nre"],
        ["ir_r2_k5_s2_e4_c32_se0.25"],
    ]
    options = {"num_classes": 4, "num_features": 64, "act_layer": torch.nn.Hardswish}
    options["se_layer"] = partial(SqueezeExcite, gate_layer="hard_sigmoid")
    torch.manual_seed(0)
    network, steps = MobileNetV3(decode_arch_def(stages), **options), 150
    network.to(memory_format=torch.channels_last)  # This layout trains twice as fast.
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(steps):
        seeds = range(10_000 + 32 * step, 10_032 + 32 * step)
        logits, classes = network(batch(seeds)), torch.tensor(seeds) % 4
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, classes, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format).eval()
