"""Small ONNX files, written in ONNX's text form."""

import numpy as np
import onnx
import onnxruntime
import torch


def save(path, text, opset=17, external=False, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = node.output[0]
    data = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(model, path, **(data if external else {}))
    return path


def normal(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).normal(size=shape).astype(np.float32)


def run(path, **inputs):
    return onnxruntime.InferenceSession(str(path)).run(None, inputs)


def relative_error(ours, truth):
    return float(np.linalg.norm(ours - truth) / np.linalg.norm(truth))


def mlp(path, **options):
    return save(
        path,
        """(float[N, 16] x) => (float[N, 8] y, float[N, 32] hidden) {
            first = Gemm <transB = 1, alpha = 0.5> (x, w1, b1)
            hidden = Relu (first)
            y = MatMul (hidden, w2)
        }""",
        w1=normal(32, 16),
        b1=normal(32),
        w2=normal(32, 8),
        **options,
    )


def colours(path):
    """A segmenter whose classes are the strongest channel: red, green or blue."""
    text = "(float[1, 3, 32, 32] x) => (float[1, 3, 32, 32] y) { y = Conv (x, w) }"
    return save(path, text, w=8 * np.eye(3).reshape(3, 3, 1, 1))


def uneven_swishes(path, gate="HardSigmoid <alpha = 0.16666667>"):
    """As in the first block of a real MobileNetV3, channels differ 100 times in size.

    They do so in a swish, which also feeds a sum, and the other way round before a gate.
    """
    text = f"""(float[1, 4, 8, 8] x) => (float[1, 8, 8, 8] y) {{
        stem = Conv (x, w1)
        opening = {gate} (stem)
        swish = Mul (stem, opening)
        depthwise = Conv <group = 8, pads = [1, 1, 1, 1]> (swish, w2, b2)
        rectified = Relu (depthwise)
        mean = GlobalAveragePool (rectified)
        expand = Conv (mean, w3, b3)
        gates = HardSigmoid <alpha = 0.16666667> (expand)
        excited = Mul (rectified, gates)
        project = Conv (excited, w4)
        total = Add (project, swish)
        y = Conv (total, w5)
    }}"""
    loud = np.reshape([10, 0.1] * 4, (8, 1, 1, 1))
    gates = np.reshape([1 / 25] * 4 + [1] * 4, (8, 1, 1, 1))
    return save(
        path,
        text,
        w1=normal(8, 4, 1, 1) * loud / 2,
        w2=normal(8, 1, 3, 3) / 3 / loud / gates,
        b2=1 / gates.ravel(),
        w3=normal(8, 8, 1, 1, seed=3) / 2000,
        b3=6 * gates.ravel() - 3,
        w4=normal(8, 8, 1, 1, seed=4) * 3,
        w5=normal(8, 8, 1, 1, seed=5),
    )


class Segmenter:
    """Two convolutions, as an ONNX file and in PyTorch. A pixel's class follows its colour."""

    first = normal(32, 3, 3, 3) / 20 + np.eye(32, 3, dtype="f4")[..., None, None] / 3
    second = normal(4, 32, 1, 1) / 20 + np.eye(4, 32, dtype="f4")[..., None, None]

    @classmethod
    def save(cls, path):
        text = """(float[1, 3, 64, 64] x) => (float[1, 4, 32, 32] y) {
            mixed = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, first)
            rectified = Relu (mixed)
            y = Conv (rectified, second)
        }"""
        return save(path, text, first=cls.first, second=cls.second)

    @classmethod
    def truth(cls, x):
        first, second, x = map(torch.tensor, (cls.first, cls.second, x))
        return {"y": torch.conv2d(torch.conv2d(x, first, None, 2, 1).relu(), second).numpy()}


class TwoOutputs:
    """A perceptron that also gives its hidden layer, as an ONNX file and in NumPy."""

    first, bias, second = normal(32, 64) / 5, normal(64), normal(64, 8) / 8

    @classmethod
    def save(cls, path):
        text = """(float[1, 32] x) => (float[1, 8] y, float[1, 64] hidden) {
            sums = Gemm (x, first, bias)
            hidden = Relu (sums)
            y = MatMul (hidden, second)
        }"""
        return save(path, text, first=cls.first, bias=cls.bias, second=cls.second)

    @classmethod
    def truth(cls, x):
        hidden = np.maximum(x @ cls.first + cls.bias, 0)
        return {"y": hidden @ cls.second, "hidden": hidden}


class Detector:
    """An SSD of two convolutions, as an ONNX file and in PyTorch. It finds cells of a colour."""

    labels = ("red", "green", "blue")
    first = normal(32, 3, 8, 8) / 400 + np.eye(32, 3, dtype="f4")[..., None, None] / 64
    classes = normal(4, 32, 1, 1) / 5 + 12 * np.eye(4, 32, -1, dtype="f4")[..., None, None]
    bias = np.array([3, 0, 0, 0], "f4")
    shifts = normal(4, 32, 1, 1, seed=1) / 100
    cells = np.stack(np.meshgrid(*[np.arange(8, dtype="f4") / 8] * 2), -1).reshape(1, 64, 2)
    anchors = np.concatenate([cells - 0.1, cells + 0.225], -1)

    @classmethod
    def save(cls, path):
        text = """(float[1, 3, 64, 64] x) => (float[1, 64, 4] scores, float[1, 64, 4] boxes) {
            cells = Conv <strides = [8, 8]> (x, first)
            features = Relu (cells)
            logits = Conv (features, classes, bias)
            moves = Conv (features, shifts)
            flat_logits = Reshape (logits, flat)
            flat_moves = Reshape (moves, flat)
            scores = Transpose <perm = [0, 2, 1]> (flat_logits)
            rows = Transpose <perm = [0, 2, 1]> (flat_moves)
            boxes = Add (rows, anchors)
        }"""
        weights = {n: getattr(cls, n) for n in ("first", "classes", "bias", "shifts", "anchors")}
        return save(path, text, flat=[1, 4, 64], **weights)

    @classmethod
    def truth(cls, x):
        features = torch.conv2d(torch.tensor(x), torch.tensor(cls.first), None, 8).relu()
        scores, moves = (
            torch.conv2d(features, torch.tensor(weight)).flatten(2).mT.numpy()
            for weight in (cls.classes, cls.shifts)
        )
        return {"scores": scores + cls.bias, "boxes": moves + cls.anchors}


class Enlarger:
    """A model that doubles a picture's size and nearly keeps it, as an ONNX file and in PyTorch."""

    first, second = normal(32, 3, 3, 3) / 50, normal(12, 32, 1, 1) / 50
    first[:6, :, 1, 1] += np.vstack([np.eye(3), -np.eye(3)])
    second[:, :6, 0, 0] += 0.8 * np.repeat(np.hstack([np.eye(3), -np.eye(3)]), 4, axis=0)
    slopes = np.full((32, 1, 1), 0.25, "f4")

    @classmethod
    def save(cls, path):
        text = """(float[1, 3, 64, 64] x) => (float[1, 3, 128, 128] y) {
            mixed = Conv <pads = [1, 1, 1, 1]> (x, first)
            bent = PRelu (mixed, slopes)
            blocks = Conv (bent, second)
            y = DepthToSpace <blocksize = 2, mode = "CRD"> (blocks)
        }"""
        return save(path, text, first=cls.first, second=cls.second, slopes=cls.slopes)

    @classmethod
    def truth(cls, x):
        first, second, slopes, x = map(torch.tensor, (cls.first, cls.second, cls.slopes, x))
        bent = torch.prelu(torch.conv2d(x, first, None, 1, 1), slopes.ravel())
        return {"y": torch.pixel_shuffle(torch.conv2d(bent, second), 2).numpy()}
