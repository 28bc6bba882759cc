"""The blocks that models are made of. Each block's arithmetic is written once, against ``Ops``."""

from edgekit_zoo.blocks.attention import (
    Attention,
    BorrowingAttention,
    GatedAttention,
    LendingAttention,
)
from edgekit_zoo.blocks.block import Block, KvCache, RecurrentState, Shape, apply_blocks
from edgekit_zoo.blocks.convolution import Convolution, ShortConvolution
from edgekit_zoo.blocks.experts import Experts, Router
from edgekit_zoo.blocks.linear import Linear, NormedLinear, SlicedLinear, StackedLinear
from edgekit_zoo.blocks.norms import GroupedNorm, LayerNorm, RmsNorm, UnitNorm
from edgekit_zoo.blocks.ops import Activation, Feature
from edgekit_zoo.blocks.per_layer import PerLayerEmbedding, ScaledLayer
from edgekit_zoo.blocks.recurrence import Recurrence, RecurrentMixer
from edgekit_zoo.blocks.residual import Branch, GatedMlp, Layer, Residual
from edgekit_zoo.blocks.siglip import Connector, Siglip
from edgekit_zoo.blocks.vocabulary import Embedding, Head, RotatedGain
