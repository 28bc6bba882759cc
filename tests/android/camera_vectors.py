"""Detectors, pictures from pictures, plain tensors and a split model, for the Kotlin tests."""

import zlib
from dataclasses import asdict
from itertools import product

import numpy as np
from PIL import Image

import edgekit
from edgekit.split import wire
from edgekit_converters.recipe import Recipe
from edgekit_converters.splitting.ranking import Network
from edgekit_converters.splitting.stages import SplitOptions, SplitStages, write_bundles
from tests.android.picture_vectors import small_and_clear_pictures
from tests.android.runtimes import on_both_runtimes
from tests.support import graphs, shapes

PICTURES = ("0.png", "1.png", "3.png")


def classifier(path):
    text = """(float[1, 3, 64, 64] x) => (float[1, 4] y) {
        a = Conv <strides = [4, 4]> (x, w)
        b = Relu (a)
        c = GlobalAveragePool (b)
        d = Flatten (c)
        y = MatMul (d, m)
    }"""
    return graphs.save(path, text, w=graphs.normal(16, 3, 4, 4) / 4, m=graphs.normal(16, 4))


def detections(folder):
    """Each layout has random values, so that many boxes overlap."""
    options = {"preprocess": "symmetric"}
    source = graphs.Detector.save(folder / "sources/d.onnx")
    labels = graphs.Detector.labels
    bundles = on_both_runtimes(source, folder / "detector", labels=labels, boxes="ssd", **options)
    (square := Image.new("RGB", (256, 192))).paste("lime", (96, 72, 128, 96))
    square.save(folder / "square.png")
    for layout, order in (("yolov5", [0, 2, 1]), ("yolov8", [0, 1, 2])):
        text = f"""(float[1, 3, 64, 96] x) => (float[1, A, B] y) {{
            cells = Conv <strides = [8, 8]> (x, w)
            flat = Reshape (cells, shape)
            shares = Sigmoid (flat)
            scaled = Mul (shares, sides)
            y = Transpose <perm = {order}> (scaled)
        }}"""
        weights = {
            "w": graphs.normal(8, 3, 8, 8) / 4,
            "sides": [[96.0], [64], [60], [60], *[[1]] * 4],
        }
        source = graphs.save(folder / "sources/y.onnx", text, shape=[1, 8, 96], **weights)
        edgekit.convert(source, output=folder / layout, boxes=layout, quant="f32", **options)
    text = """(float[1, 3, H, W] x) => (float[1, N, 4] logits, float[1, N, 4] boxes) {
        cells = Conv <strides = [8, 8]> (x, w)
        flat = Reshape (cells, shape)
        logits = Transpose <perm = [0, 2, 1]> (flat)
        boxes = Sigmoid (logits)
    }"""
    weights = {"w": graphs.normal(4, 3, 8, 8) / 8, "shape": [1, 4, -1]}
    source = graphs.save(folder / "sources/p.onnx", text, **weights)
    options["preprocess"] += " fit=proportional size=40 longest=53 multiple=4"
    bundles += on_both_runtimes(source, folder / "proportional", boxes="detr", **options)
    for bundle, picture in product([*bundles, "yolov5", "yolov8"], PICTURES):
        found = edgekit.load(folder / bundle).predict(folder / picture, min_score=0.1)
        yield {"bundle": bundle, "picture": picture, "found": list(map(asdict, found))}


def made_pictures(folder):
    text = """(float[1, 1, 48, 64] x) => (float[1, 1, 48, 64] y) {
        mean = GlobalAveragePool (x)
        shift = Mul (mean, share)
        y = Sub (x, shift)
    }"""
    sources = {
        "enlarger": graphs.Enlarger.save(folder / "sources/e.onnx"),
        "blended": graphs.save(folder / "sources/b.onnx", text, share=0.1),
    }
    for name, source in sources.items():
        bundles = on_both_runtimes(source, folder / name, preprocess="symmetric")
        for bundle, picture in product(bundles, PICTURES):
            made = edgekit.load(folder / bundle).predict(folder / picture)
            made.save(folder / f"{bundle}-{picture}")
            yield {"bundle": bundle, "picture": picture}


def plain_tensors(folder):
    text = """(int64[N] ids, bool[N] mask, float[1] gain) => (float[N] y, int32[N] same) {
        rows = Gather (table, ids)
        y = Where (mask, rows, gain)
        same = Cast <to = 6> (ids)
    }"""
    source = graphs.save(folder / "sources/t.onnx", text, table=np.arange(9.0) / 2)
    sizes = {name: {0: ("n", 1, 8)} for name in ("ids", "mask")}
    edgekit.convert(
        source, output=folder / "plain", target="onnx", quant="f32", dynamic_shapes=sizes
    )
    yield {"bundle": "plain"}


def splits(folder):
    photos = shapes.folder(folder / "sources/photos", range(30))
    recipe = Recipe(preprocess="symmetric", calibration=photos, quant="w8", labels=shapes.CLASSES)
    options = SplitOptions(Network(10, 20), lambda bundle, end: 1, bits=8)
    write_bundles(SplitStages(folder / "sources/c.onnx", recipe, options), folder / "split")
    model = edgekit.load(folder / "split/whole")
    graph, pixels = model._graph, model.preprocess(folder / "0.png")
    [tensor] = graph._device.compute({"x": pixels}).values()
    codes = zlib.decompress(wire.encode(tensor, 8, graph._split.depths[8]))
    (folder / "split/codes").write_bytes(codes)
    (folder / "split/reply").write_bytes(wire.write_reply(model.run(pixels)))
    yield {"scores": [found.score for found in model.predict(folder / "0.png")]}


KINDS = detections, made_pictures, small_and_clear_pictures, plain_tensors, splits
