"""From a PyTorch module to an ONNX graph that is checked against it."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from edgekit._arrays import Array
from edgekit._bundle.vision import Preprocess
from edgekit._errors import EdgekitError, InputError
from edgekit._extras import need
from edgekit._progress import report
from edgekit._vision.preprocess import preprocess
from edgekit_zoo.graphs.drawings import drawing
from edgekit_zoo.graphs.source import Exported

_OPSET = 21
_NORM_SEEDS = range(10_000, 10_016)


class _MainOutput(torch.nn.Module):
    """The logits, out of whatever a library wraps them in."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> Any:
        output = self.model(image)
        if isinstance(output, Mapping):
            return next((output[key] for key in ("logits", "out") if key in output), output)
        return output


def drawn_batch(recipe: Preprocess, seeds: range) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([preprocess(drawing(seed), recipe) for seed in seeds]))


def randomize(model: torch.nn.Module, recipe: Preprocess) -> None:
    """Make a freshly built model's output depend on its input, as a trained one's does.

    Libraries start whole branches at zero, and batch norm with statistics that fit nothing.
    """
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("weight") and not parameter.any():
                parameter.fill_(0.2) if parameter.ndim == 1 else parameter.normal_(0, 0.02)
        model.eval()
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
            if norm.affine:  # Units that are mostly on do not amplify every small error.
                norm.bias.copy_(norm.weight)
        run(model, drawn_batch(recipe, _NORM_SEEDS))
        model.eval()


def run(model: torch.nn.Module, *inputs: torch.Tensor) -> Any:
    try:
        with torch.no_grad():
            return model(*inputs)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in inputs)
        raise InputError(f"The model does not run on inputs of {shapes}: {error}") from error


def export_for_pictures(model: torch.nn.Module, recipe: Preprocess) -> Exported:
    return export(_MainOutput(model), {"image": drawn_batch(recipe, range(20_000, 20_001))})


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> Exported:
    need("onnxscript", "vision")
    model.eval()
    flat = torch.utils._pytree.tree_leaves(run(model, *inputs.values()))
    outputs: list[Array] = [leaf.numpy() for leaf in flat if isinstance(leaf, torch.Tensor)]
    report("Exporting", 0, 1)
    try:
        with _quiet():
            program = torch.onnx.export(
                model,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=[f"output{number or ''}" for number in range(len(outputs))],
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,  # ONNX Runtime folds constants many times faster.
                verbose=False,
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise EdgekitError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    report("Exporting", 1, 1)
    assert program is not None
    graph: ir.Model = program.model
    _name_after_modules(graph.graph)
    return Exported(graph, {name: tensor.numpy() for name, tensor in inputs.items()}, outputs)


def _name_after_modules(graph: ir.Graph) -> None:
    for node in graph:
        scopes = re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
        if node.op_type in ("Conv", "Gemm", "MatMul") and len(scopes) > 1:
            node.name = scopes[-2].removeprefix("model.") or node.name


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
