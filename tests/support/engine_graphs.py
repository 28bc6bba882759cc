"""Model-written graphs that use every rule of the engine's lowering between them."""

import numpy as np
import onnx_ir as ir

from edgekit_converters.emitters.graphs.lowering import lower
from edgekit_converters.emitters.graphs.program import ProgramFile
from edgekit_converters.models.graph_layers import find_layers
from edgekit_converters.models.onnx_format import ports
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.passes.float_graph import simplified
from edgekit_converters.targets.cpu.graph_weights import can_round, round_layer
from edgekit_converters.targets.cpu.graphs import opened
from edgekit_zoo.vision.open_sizes import OpenSize, mark
from tests.support import graphs


def weights(**shapes):
    """Each has a size that keeps the activations near 1."""
    sizes = {
        name: np.prod(shape[1:]) if len(shape) > 2 else shape[0] for name, shape in shapes.items()
    }
    return {
        name: graphs.normal(*shape, seed=n) / sizes[name] ** 0.5
        for n, (name, shape) in enumerate(shapes.items())
    }


#: Each has its input's shape, its text, and its constants. H and W are open sizes.
GRAPHS = {
    "blocks": (
        (1, 3, 58, 45),
        """(float[1, 3, H, W] x) => (float[1, 21] y, float[1, 24, A, B] features) {
            stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, first, first_bias)
            swish = HardSwish (stem)
            wide = Conv (swish, expand)
            rectified = Relu (wide)
            filtered = Conv <group = 72, pads = [2, 2, 2, 2]> (rectified, five, five_bias)
            active = HardSwish (filtered)
            mean = GlobalAveragePool (active)
            squeezed = Conv (mean, squeeze)
            inner = Relu (squeezed)
            excited = Conv (inner, excite)
            gate = HardSigmoid (excited)
            gated = Mul (active, gate)
            narrow = Conv (gated, project)
            sum = Add (narrow, swish)
            again = Conv (sum, expand)
            halved = Conv <group = 72, strides = [2, 2], auto_pad = "SAME_UPPER"> (again, three)
            six = Clip (halved, zero, top)
            spread = Conv <group = 72, dilations = [2, 3], pads = [2, 3, 2, 3]> (six, three)
            logistic = Sigmoid (spread)
            silu = Mul (spread, logistic)
            features = Conv (silu, project)
            pooled = GlobalMaxPool (features)
            flat = Flatten (pooled)
            y = Gemm (flat, head)
        }""",
        weights(
            first=(24, 3, 3, 3),
            first_bias=(24,),
            expand=(72, 24, 1, 1),
            five=(72, 1, 5, 5),
            five_bias=(72,),
        )
        | weights(squeeze=(20, 72, 1, 1), excite=(72, 20, 1, 1), project=(24, 72, 1, 1))
        | weights(three=(72, 1, 3, 3), head=(24, 21))
        | {"zero": 0.0, "top": 0.6},
    ),
    "dense": (
        (2, 8, 13, 18),
        """(float[N, 8, H, W] x) => (float[N, 2, A, B] y, float[N, 6, C, D] z) {
            dense = Conv <pads = [1, 0, 2, 1], strides = [1, 2]> (x, first)
            leaky = PRelu (dense, slopes)
            grouped = Conv <group = 4, pads = [2, 2, 2, 2], dilations = [2, 2]> (leaky, groups)
            sum = Add (grouped, leaky)
            rectified = Relu (sum)
            largest = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>
                (rectified)
            smooth = AveragePool <kernel_shape = [2, 3], pads = [1, 1, 0, 1]> (largest)
            padded = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1],
                count_include_pad = 1> (smooth)
            doubled = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], group = 2> (padded, up)
            bent = LeakyRelu <alpha = 0.2> (doubled)
            y = DepthToSpace <blocksize = 2, mode = "CRD"> (bent)
            size = Shape (x)
            sides = Slice (size, two, four)
            back = Resize <mode = "linear", axes = [2, 3]> (y, , , sides)
            odd = Conv <group = 2> (back, odd_groups)
            near = Resize (odd, , scales)
            z = Resize <mode = "linear", coordinate_transformation_mode = "align_corners">
                (near, , scales)
        }""",
        weights(
            first=(32, 8, 3, 3),
            slopes=(32, 1, 1),
            groups=(32, 8, 3, 3),
            up=(32, 4, 4, 4),
            odd_groups=(6, 1, 1, 1),
        )
        | {"two": [2], "four": [4], "scales": [1, 1, 1.5, 2]},
    ),
    "attention": (
        (1, 3, 20, 28),
        """(float[1, 3, H, W] x) => (float[1, 40] y, float[1, T, 1] z) {
            patches = Conv <strides = [4, 4]> (x, embed)
            row = Reshape (patches, to_row)
            tokens = Transpose <perm = [0, 2, 1]> (row)
            all = Concat <axis = 1> (token, tokens)
            normal = LayerNormalization (all, gain, bias)
            three = MatMul (normal, qkv)
            heads = Reshape (three, to_heads)
            apart = Transpose <perm = [0, 2, 1, 3]> (heads)
            q, k, v = Split <axis = 1, num_outputs = 3> (apart)
            keys = Transpose <perm = [0, 1, 3, 2]> (k)
            scores = MatMul (q, keys)
            scaled = Mul (scores, half)
            shares = Softmax (scaled)
            mixed = MatMul (shares, v)
            beside = Transpose <perm = [0, 2, 1, 3]> (mixed)
            joined = Reshape (beside, to_tokens)
            out = MatMul (joined, square)
            biased = Add (out, bias)
            weighed = Mul (biased, gain)
            sum = Add (all, weighed)
            inner = MatMul (sum, square)
            exact = Gelu (inner)
            rough = Gelu <approximate = "tanh"> (exact)
            y = Gather <axis = 1> (rough, zero)
            z = ReduceMean (rough, last)
        }""",
        weights(
            embed=(40, 3, 4, 4),
            token=(1, 1, 40),
            gain=(40,),
            bias=(40,),
            qkv=(40, 120),
            square=(40, 40),
        )
        | {"to_row": [1, 40, -1], "to_heads": [1, -1, 6, 20], "to_tokens": [0, 0, 40]}
        | {"half": 0.5, "zero": 0, "last": [-1]},
    ),
    "masks": (
        (1, 2, 6, 9),
        """(float[1, 2, H, W] x) => (float[1, 2, H, W] y) {
            size = Shape (x)
            ones = Expand (one, size)
            width = Gather (size, three)
            places = Range (zero, width, step)
            inside = GreaterOrEqual (places, zero)
            kept = Cast <to = 9> (ones)
            both = And (kept, inside)
            mask = Where (both, nothing, hidden)
            masked = Add (x, mask)
            across = CumSum (ones, three)
            down = CumSum (ones, two)
            sine = Sin (across)
            cosine = Cos (down)
            y = Sum (masked, sine, cosine)
        }""",
        {"one": 1.0, "nothing": 0.0, "hidden": -1e30, "zero": 0, "step": 1, "two": 2, "three": 3},
    ),
    "values": (
        (2, 4, 6, 10),
        """(float[2, 4, 6, 10] x) => (float[2, 16, 4, 6] y, float[4] sums, float[2, 5, 28] signal) {
            padded = Pad (x, pads, half)
            blocks = SpaceToDepth <blocksize = 2> (padded)
            size = Abs (blocks)
            root = Sqrt (size)
            grown = Exp (root)
            inverse = Reciprocal (grown)
            bent = Tanh (blocks)
            error = Erf (blocks)
            cube = Pow (error, three)
            negative = Neg (cube)
            most = Max (inverse, bent, negative)
            least = Min (most, half)
            ratio = Div (least, grown)
            less = Sub (half, ratio)
            normal = InstanceNormalization (less, gain, bias)
            grouped = GroupNormalization <num_groups = 4> (normal, gain, bias)
            y = Softmax <axis = 1> (grouped)
            some = Slice (x, one, end, last, two)
            tiled = Tile (some, repeats)
            peaks = ReduceMax (tiled, last)
            sums = ReduceSum <keepdims = 0> (peaks, others)
            line = Reshape (x, to_line)
            longer = Conv <pads = [2, 1], strides = [2]> (line, taps)
            wide = Expand (longer, twice)
            summed = ReduceSum <keepdims = 0> (wide, first)
            signal = MaxPool <kernel_shape = [3], ceil_mode = 1> (summed)
        }""",
        weights(gain=(16,), bias=(16,), taps=(5, 4, 4))
        | {"pads": [0, 0, 1, 0, 0, 0, 1, 2], "half": 0.5, "three": 3.0, "one": [1], "two": [2]}
        | {"end": [2**62], "last": [-1], "repeats": [1, 1, 2, 3], "others": [0, 2, 3], "first": [0]}
        | {"to_line": [2, 4, 60], "twice": [2, 1, 1, 1]},
    ),
}


def seeded(shape):
    """What driver.c gives a graph."""
    return (np.arange(np.prod(shape)) * 37 % 101 / 64 - 1).astype("f4").reshape(shape)


def saved(folder, name):
    _, text, constants = GRAPHS[name]
    return graphs.save(folder / f"{name}.onnx", text, opset=21, **constants)


def compiled(path, shape, arithmetic, output):
    """Writes the program of an ONNX file, and returns a function that runs it."""
    model = ir.load(path)
    [given] = model.graph.inputs
    names = {
        axis: OpenSize(n.value) for axis, n in enumerate(given.shape) if not isinstance(n, int)
    }
    mark(given, shape, names)
    (scratch := output.with_suffix(".scratch")).mkdir()
    [port] = ports([given], "input")
    model = simplified(model, {port.name: seeded(shape)}, Workbench(scratch, 1), collapses=False)
    layers = [] if arithmetic == "FLOATS" else find_layers(model.graph)
    rounded = {
        each.name: round_layer(each, arithmetic) for each in layers if can_round(each, arithmetic)
    }
    run = opened(output, model, lower(model, ProgramFile(output), rounded))
    return lambda x: list(run({port.name: x}).values())
