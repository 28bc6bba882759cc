"""Small ONNX files, written in ONNX's text form."""

import numpy as np
import onnx
import onnxruntime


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
