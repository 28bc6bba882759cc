"""MobileDet for the Edge TPU (Xiong et al., 2021), with an SSDLite head. It has no weights here.

Its search found full convolutions worth their arithmetic on accelerators. So beside MobileNet's
inverted bottleneck, it has a fused one and a Tucker one.
"""

from collections import OrderedDict
from functools import partial

from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from edgekit_zoo.vision.pytorch.ssd import NORM, Candidates, with_lite_head

_conv = partial(Conv2dNormActivation, norm_layer=NORM, activation_layer=nn.ReLU6)
_linear = partial(_conv, kernel_size=1, activation_layer=None)


def inverted(inputs: int, outputs: int, ratio: int, kernel: int, stride: int) -> list[nn.Module]:
    wide = inputs * ratio
    depthwise = _conv(wide, wide, kernel, stride, groups=wide)
    return [_conv(inputs, wide, 1), depthwise, _linear(wide, outputs)]


def fused(inputs: int, outputs: int, ratio: int, kernel: int, stride: int) -> list[nn.Module]:
    """One full convolution both widens and looks around."""
    return [_conv(inputs, inputs * ratio, kernel, stride), _linear(inputs * ratio, outputs)]


def tucker(inputs: int, outputs: int, ratio: int, kernel: int, stride: int) -> list[nn.Module]:
    """The full convolution works on ``ratio`` times fewer channels."""
    narrow = inputs // ratio
    return [
        _conv(inputs, narrow, 1),
        _conv(narrow, outputs, kernel, stride),
        _linear(outputs, outputs),
    ]


#: Each block's kind, width, ratio, kernel and stride. The head reads the end of both lists.
_TO_STRIDE_16 = [
    (tucker, 16, 4, 3, 1),
    (fused, 16, 8, 3, 2),
    *((fused, 16, ratio, 3, 1) for ratio in (4, 8, 4)),
    (fused, 40, 8, 5, 2),
    *[(fused, 40, 4, 3, 1)] * 3,
    *((inverted, 72, 8, 3, stride) for stride in (2, 1)),
    *[(fused, 72, 4, 3, 1)] * 2,
    *((inverted, 96, 8, kernel, 1) for kernel in (5, 5, 3, 3)),
]
_TO_STRIDE_32 = [
    (inverted, 120, 8, 5, 2),
    *((inverted, 120, ratio, kernel, 1) for ratio, kernel in ((8, 3), (4, 5), (8, 3))),
    (inverted, 384, 8, 5, 1),
]
_STEM_WIDTH, _EXTRA_WIDTHS = 32, (512, 256, 256, 128)


class _Residual(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.block(features))


class _Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.stages, width = _conv(3, _STEM_WIDTH, 3, 2), nn.ModuleList(), _STEM_WIDTH
        for stage in (_TO_STRIDE_16, _TO_STRIDE_32):
            self.stages.append(blocks := nn.Sequential())
            for kind, outputs, ratio, kernel, stride in stage:
                block = nn.Sequential(*kind(width, outputs, ratio, kernel, stride))
                blocks.append(_Residual(block) if (outputs, stride) == (width, 1) else block)
                width = outputs
        for outputs in _EXTRA_WIDTHS:
            half = outputs // 2
            layers = (
                _conv(width, half, 1),
                _conv(half, half, 3, 2, groups=half),
                _conv(half, outputs, 1),
            )
            self.stages.append(nn.Sequential(*layers))
            width = outputs

    def forward(self, image: Tensor) -> OrderedDict[str, Tensor]:
        features = self.stem(image)
        return OrderedDict(
            (str(n), features := stage(features)) for n, stage in enumerate(self.stages)
        )


def mobiledet(size: tuple[int, int]) -> Candidates:
    return Candidates(with_lite_head(_Backbone(), size, None), size)
