"""A vision model as a bundle for each runtime that Kotlin has."""

import edgekit


def on_both_runtimes(source, output, **options):
    """Converts for ``cpu`` and for ``onnx``, and returns the names of the two folders."""
    names = {"cpu": output.name, "onnx": f"{output.name}-onnx"}
    for target, name in names.items():
        edgekit.convert(source, output=output.parent / name, target=target, quant="f32", **options)
    return list(names.values())
