"""What timm and torchvision make of a photo, with their own preparing and their own decoding."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from PIL import Image

from edgekit.common.plugins import need
from edgekit_zoo.vision.library_answers import Answer, Answerer, best_first
from edgekit_zoo.vision.pytorch.module_calls import named_outputs


def timm_answerer(model: Any, pretrained_cfg: Mapping[str, Any] | None = None) -> Answerer:
    """Prepares photos by a ``pretrained_cfg``, which is the model's own unless one is given."""
    data = need("timm", "vision").data
    config = data.resolve_model_data_config(model, pretrained_cfg=pretrained_cfg)
    transform, mode = (
        data.create_transform(**config),
        "L" if config["input_size"][0] == 1 else "RGB",
    )
    return transforming(model, lambda photo: transform(photo.convert(mode)))


def transforming(model: Any, transform: Callable[[Image.Image], torch.Tensor]) -> Answerer:
    """Serves a classifier or a segmenter, whose output its library gives as it is."""

    @torch.no_grad()
    def answer(photo: Image.Image) -> Answer:
        output = model.eval()(pixels := transform(photo)[None])
        return Answer(pixels.numpy(), next(iter(named_outputs(output).values())).numpy())

    return answer


def ssd_answerer(name: str, trained: Any) -> Answerer:
    """Puts trained layers into torchvision's own SSD, which has the anchors and the suppression."""
    models = need("torchvision.models", "vision")
    detector = models.get_model(name, weights_backbone=None, score_thresh=0)
    detector.backbone, detector.head = trained.backbone, trained.head
    return partial(_detected, detector.eval())


@torch.no_grad()
def _detected(detector: Any, photo: Image.Image) -> Answer:
    photos = [need("torchvision.transforms.functional", "vision").to_tensor(photo)]
    [found], (batch, _) = detector(photos), detector.transform(photos)
    return Answer(batch.tensors.numpy(), boxes=best_first(found))
