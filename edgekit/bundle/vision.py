"""The manifest's records for pictures and for models of one graph."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from edgekit.bundle.record import BundlePath, Record, Sha256

MAX_SIDE = 8192
MAX_TILES = 8
MAX_SCALE = 8

#: ``linear`` is the bilinear filter of OpenCV and PyTorch, which does not smooth when it shrinks.
#: The others are Pillow's.
Filter = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "linear"]
Scores = Literal["softmax", "sigmoid", "given"]
#: ``cover`` keeps the picture's proportions. The longer side is rounded down if ``resize`` is
#: square, and to the nearest otherwise.
#: ``letterbox`` scales the whole picture into ``size``, rounds its sides to the nearest, and
#: centres it, rounding down, on a grey of 114.
#: ``proportional`` makes the shorter side ``size``, or less until the longer fits ``longest``. It
#: rounds the shorter and truncates the longer, but keeps a picture that has that shorter side.
#: ``tile`` scales nothing, and repeats the last row and column of a picture that is too small.
Fit = Literal["cover", "stretch", "letterbox", "proportional", "tile"]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Pixels(Record):
    """How pixels become a model's input. A channel's value is ``(pixel / 255 - mean) / std``."""

    filter: Filter
    mean: list[float]
    std: list[Annotated[float, Field(gt=0)]]
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"

    @model_validator(mode="after")
    def _one_for_each_channel(self) -> "Pixels":
        count = 1 if self.channels == "grey" else 3
        if len(self.mean) != count or len(self.std) != count:
            raise ValueError(f"{self.channels} needs {count} values of mean and of std")
        return self


class Preprocess(Pixels):
    """How an upright sRGB picture is prepared: it is resized, and its centre is cropped.

    Pairs are height and width. Each of the two passes of resizing rounds to bytes. Pillow 13 makes
    the vertical one first if the height shrinks, and by more than twice the pixels that the width
    does. Other versions choose otherwise, which moves a few pixels by a level or two.
    """

    size: tuple[Side, Side]
    resize: tuple[Side, Side]
    fit: Fit
    #: How half of the spare pixels is rounded: torchvision's way, or that of transformers.
    crop_rounding: Literal["even", "down"] = "even"
    #: With ``proportional``: the most that the longer side may be, and the number to whose
    #: multiples both sides are rounded down.
    longest: Side = MAX_SIDE
    multiple: Side = 1

    @property
    def is_proportional(self) -> bool:
        return self.fit == "proportional"

    def uncropped(self, fit: Fit) -> "Preprocess":
        """Returns the same preprocessing with this fit, and with no crop."""
        return self.model_copy(update={"resize": self.size, "fit": fit})

    @property
    def input_shape(self) -> list[int]:
        """The input's shape. Where it follows the picture, this is that of a square one."""
        count = len(self.mean)
        return [1, count, *self.size] if self.layout == "nchw" else [1, *self.size, count]

    @model_validator(mode="after")
    def _crop_is_inside(self) -> "Preprocess":
        if self.size[0] > self.resize[0] or self.size[1] > self.resize[1]:
            raise ValueError("size cannot be larger than resize")
        short, other = self.size
        if self.is_proportional and not self.multiple <= short == other <= self.longest:
            raise ValueError("a proportional size is one number, from multiple to longest")
        return self


class Classes(Record):
    count: PositiveInt
    #: ``None`` if nobody named them.
    labels: list[str] | None
    #: What turns the output into scores.
    scores: Scores
    #: The axis of the first output that the classes lie along.
    axis: NonNegativeInt

    @model_validator(mode="after")
    def _one_label_each(self) -> "Classes":
        if self.labels is not None and len(self.labels) != self.count:
            raise ValueError(f"there are {len(self.labels)} labels for {self.count} classes")
        return self


class Column(Record):
    """Where a value of each candidate box is: in which output, and at which place of its row."""

    output: NonNegativeInt
    start: NonNegativeInt = 0


class Boxes(Record):
    """How a detector's outputs become boxes. Each output has a row for each candidate.

    1. Make probabilities of the scores as ``Classes`` says, multiply them by the objectness, and
       leave out the background.
    2. Keep each candidate's best class, or all, from ``min_score`` up. Sort them, and keep 3,000.
    3. Suppress by ``max_iou``, and keep 300. Undo the letterbox, and cut them to the photo.
    """

    #: Only a name.
    layout: str
    #: Four numbers: ``centre`` is x, y, width and height, and the others name the corners' order.
    place: Column
    form: Literal["centre", "xyxy", "yxyx"]
    #: Whether they count the input's pixels, and not shares of its sides.
    in_pixels: bool
    #: A score for each class. With ``index`` there is one, of the class that ``index`` gives.
    scores: Column
    index: Column | None = None
    #: A factor of all of a candidate's scores.
    objectness: Column | None = None
    #: Whether the tables have their candidates along the last axis.
    transposed: bool = False
    #: The class that means "nothing".
    background: NonNegativeInt | None = None
    #: Whether a candidate can be of several classes, and not only of its best.
    every_class: bool = False
    min_score: Annotated[float, Field(ge=0, le=1)]
    #: A box is dropped if its IoU with a better one of its class is above this.
    max_iou: Annotated[float, Field(ge=0, le=1)] = 1

    @property
    def columns(self) -> list[Column]:
        return list(filter(None, (self.place, self.scores, self.index, self.objectness)))


class PictureOutput(Pixels):
    """How an output becomes a picture, and how tiles are joined. Widths count input pixels.

    The last tile of a row or column ends at the edge. Along a side that is shorter than a tile, one
    tile starts at its first edge and one ends at the other. They are filled by mirroring, and each
    gives the half at its edge. ``filter`` enlarges the colours of a grey model.
    """

    scale: Annotated[int, Field(ge=1, le=MAX_SCALE)]
    #: The rim of a tile that is left out, as the model saw too little around it.
    margin: NonNegativeInt
    #: Inside that rim, the width over which one tile fades into the next.
    blend: NonNegativeInt

    @property
    def overlap(self) -> int:
        return 2 * self.margin + self.blend


@dataclass(frozen=True)
class Meaning:
    """The keys of a manifest that say what a graph's input and outputs stand for."""

    preprocess: Preprocess | None = None
    classes: Classes | None = None
    boxes: Boxes | None = None
    picture_output: PictureOutput | None = None
    features: bool = False


class Tiling(Pixels):
    """How a vision-language model cuts a picture, and writes it into the prompt.

    The longer side is scaled to whole tiles, and the shorter in proportion, up to an even number.
    Then the shorter is stretched to whole tiles too.

    Each tile, row by row, is ``boundary_token``, ``<row_R_col_C>`` and its image tokens, with a
    newline after each row and one more at the end. The whole picture follows as one tile:
    ``boundary_token``, ``overview_token``, its image tokens and ``boundary_token``. With one tile
    there is only that. The encoder's embeddings take the places of ``image_token_id``.
    """

    tile_size: Side
    #: The default number along a picture's longer side, if its own pixels fill so many.
    tiles: Annotated[int, Field(ge=1, le=MAX_TILES)]
    max_tiles: Annotated[int, Field(ge=1, le=MAX_TILES)]
    tokens_per_tile: Annotated[int, Field(ge=1, le=4096)]
    image_token: Annotated[str, Field(min_length=1)]
    image_token_id: NonNegativeInt
    boundary_token: str
    overview_token: str
    #: The most frames of a video that it takes.
    video_frames: Annotated[int, Field(ge=0, le=99)] = 0


class Expected(Record):
    """Every ``stride``-th value of a flattened output."""

    stride: PositiveInt
    values: list[float]


class Pattern(Record):
    """An input that needs no decoder: float32 values, repeated until they fill the shape."""

    shape: Annotated[list[PositiveInt], Field(max_length=7)]
    values: Annotated[list[float], Field(min_length=1)]

    @model_validator(mode="after")
    def _fits_in_memory(self) -> "Pattern":
        if math.prod(self.shape) > 1 << 28:
            raise ValueError("the shape has over 2^28 values")
        return self


class RecordedBits(Record):
    """What edgekit's engine gives for some inputs, on every CPU."""

    #: In the order of the part's ports.
    inputs: list[Pattern]
    #: Of all outputs' float32 values in that order. Processors differ in the bits of a NaN, so
    #: each counts as infinity.
    outputs_sha256: Sha256


class Probe(Record):
    """An input, and what the float model gives for it."""

    #: A text to embed, a PNG to preprocess, or an ``.npz`` of inputs.
    input: BundlePath
    expected: list[Expected]
    #: The most for the norm of a device's error, over the norm of the expected values.
    max_error: float
    #: Only a graph on edgekit's engine has these.
    bits: RecordedBits | None = None
