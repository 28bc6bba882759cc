"""torchvision's SSD models, as graphs that give every candidate's scores and box."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import mobilenet_v3_large
from torchvision.models.detection import ssd, ssdlite
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList

from edgekit_zoo.vision.pytorch.state_dicts import State, fitted

NORM = partial(nn.BatchNorm2d, eps=0.001)

_MAPS, _ANCHORS, _COCO_CLASSES = 6, 6, 91
#: What SSD divides its predicted shifts and sizes by, and the largest of those sizes.
_SHIFT_WEIGHT, _SIZE_WEIGHT, _LARGEST_LOG = 10, 5, math.log(1000 / 16)
_REDUCED_TAIL_CHANNELS = 480


class Candidates(nn.Module):
    """An SSD without its resizing and its suppression, which a bundle does outside the graph."""

    def __init__(self, detector: ssd.SSD, size: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head
        pictures = torch.zeros(1, 3, *size)
        with torch.no_grad():
            maps = list(self.eval().backbone(pictures).values())
        [anchors] = detector.anchor_generator(ImageList(pictures, [size]), maps)
        low, high = (anchors / torch.tensor(size[::-1] * 2))[None].chunk(2, dim=-1)
        self.centres, self.sides = (low + high) / 2, high - low

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        made = self.head(list(self.backbone(image).values()))
        shifts, logs = made["bbox_regression"][..., :2], made["bbox_regression"][..., 2:]
        centres = self.centres + shifts * (self.sides / _SHIFT_WEIGHT)
        halves = (logs / _SIZE_WEIGHT).clamp(max=_LARGEST_LOG).exp() * (self.sides / 2)
        corners = torch.cat([centres - halves, centres + halves], dim=-1).clamp(0, 1)
        return {"logits": made["cls_logits"], "pred_boxes": corners}


def with_lite_head(backbone: nn.Module, size: tuple[int, int], classes: int | None) -> ssd.SSD:
    """``backbone`` gives six maps."""
    with torch.no_grad():
        widths = [each.shape[1] for each in backbone.eval()(torch.zeros(1, 3, *size)).values()]
    anchors = DefaultBoxGenerator([[2, 3]] * _MAPS, min_ratio=0.2, max_ratio=0.95)
    head = ssdlite.SSDLiteHead(widths, [_ANCHORS] * _MAPS, classes or _COCO_CLASSES, NORM)
    return ssd.SSD(backbone, anchors, size, classes or _COCO_CLASSES, head=head)


def ssdlite_for(size: tuple[int, int], classes: int | None, *, reduced_tail: bool = True) -> Any:
    """torchvision's own builder has the full tail only with weights that it downloads."""
    mobilenet = mobilenet_v3_large(norm_layer=NORM, reduced_tail=reduced_tail)
    return with_lite_head(ssdlite._mobilenet_extractor(mobilenet, _MAPS, NORM), size, classes)


def ssdlite_with(state: State, size: tuple[int, int]) -> Candidates:
    """The weights decide the number of classes, and the width of the backbone's tail."""

    def rows_of(ending: str) -> int:
        return next((len(tensor) for key, tensor in state.items() if key.endswith(ending)), 0)

    classes = rows_of("classification_head.module_list.0.1.bias") // _ANCHORS
    tail = rows_of("regression_head.module_list.1.0.0.weight")
    model = ssdlite_for(size, classes, reduced_tail=tail == _REDUCED_TAIL_CHANNELS)
    return Candidates(fitted(lambda _: model, state, "torchvision's SSDLite"), size)
