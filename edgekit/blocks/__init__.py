"""The blocks that models are made of. Each block's arithmetic is written once, against ``Ops``.

They are in the runtime package because MLX has no picture encoder, so a device runs these blocks.
"""

from edgekit.blocks.attention import Attention, BorrowingAttention, GatedAttention, LendingAttention
from edgekit.blocks.block import Block, KvCache, RecurrentState, Shape, apply_blocks
from edgekit.blocks.convolution import Convolution, ShortConvolution
from edgekit.blocks.experts import Experts, Router
from edgekit.blocks.linear import Linear, NormedLinear, SlicedLinear, StackedLinear
from edgekit.blocks.norms import GroupedNorm, LayerNorm, RmsNorm, UnitNorm
from edgekit.blocks.ops import Activation, Feature
from edgekit.blocks.per_layer import PerLayerEmbedding, ScaledLayer
from edgekit.blocks.recurrence import Recurrence, RecurrentMixer
from edgekit.blocks.residual import Branch, GatedMlp, Layer, Residual
from edgekit.blocks.siglip import Connector, Siglip
from edgekit.blocks.vocabulary import Embedding, Head, RotatedGain
