"""From a PyTorch module to an ONNX graph that is checked against it."""

import contextlib
import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from edgekit.bundle.vision import Preprocess
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.common.progress import report
from edgekit.errors import EdgekitError, InputError, without_warnings
from edgekit.vision.preprocess import preprocess
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.module_calls import MAIN_OUTPUTS, Call, named_outputs
from edgekit_zoo.vision.source import Exported

_OPSET = 21
_NORM_SEEDS = range(10_000, 10_016)


class _Called(torch.nn.Module):
    """A model that takes its inputs in a row, and gives its outputs flat."""

    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(named_outputs(self._call(self.model, inputs)).values())


def _main_output(model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Any:
    """Returns the logits of a library's model, without what only its training needs."""
    output = model(*inputs)
    if isinstance(output, Mapping):
        return next((output[key] for key in MAIN_OUTPUTS if key in output), output)
    return output


def drawn_batch(recipe: Preprocess, seeds: range) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([preprocess(drawing(seed), recipe) for seed in seeds]))


def randomize(model: torch.nn.Module, recipe: Preprocess) -> None:
    """Makes a freshly built model's output depend on its input, as a trained one's does.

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


def run(model: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    try:
        with torch.no_grad():
            return model(*inputs)
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in inputs)
        raise InputError(f"The model does not run on inputs of {shapes}: {error}") from error


def example_picture(recipe: Preprocess) -> torch.Tensor:
    return drawn_batch(recipe, range(20_000, 20_001))


def export_for_pictures(model: torch.nn.Module, recipe: Preprocess) -> Exported:
    """Exports a classifier or a segmenter of timm, torchvision or transformers."""
    return export(model, {"image": example_picture(recipe)}, _main_output)


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor], call: Call) -> Exported:
    need("onnxscript", "vision")
    model.eval()
    # A model may change its inputs in place.
    result = run(lambda *row: call(model, row), *(tensor.clone() for tensor in inputs.values()))
    outputs: dict[str, Array] = {
        f"{name}_out" if name in inputs else name: tensor.detach().numpy()
        for name, tensor in named_outputs(result).items()
    }
    report("Exporting", 0, 1)
    try:
        with _quiet():
            program = torch.onnx.export(
                _Called(model, call).eval(),
                tuple(tensor.clone() for tensor in inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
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
        with without_warnings(), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
