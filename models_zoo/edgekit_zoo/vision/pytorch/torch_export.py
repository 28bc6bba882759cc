"""From a PyTorch module to an ONNX graph that is checked against it."""

import contextlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from edgekit.bundle.vision import Preprocess
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.common.progress import report
from edgekit.errors import EdgekitError, InputError
from edgekit.vision.preprocess import preprocess
from edgekit_zoo.checkpoints.source_libraries import quiet
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.open_sizes import OpenSize, OpenSizes, mark, other_sizes, resized
from edgekit_zoo.vision.proportions import open_sides
from edgekit_zoo.vision.pytorch.module_calls import MAIN_OUTPUTS, Call, named_outputs
from edgekit_zoo.vision.source import Exported

_OPSET = 21
_ENDLESS = 2**31
_NORM_SEEDS = range(10_000, 10_016)


class _Called(torch.nn.Module):
    """A model that takes its inputs in a row, and gives its outputs flat."""

    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(named_outputs(self._call(self.model, inputs)).values())


def _main_output(model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Any:
    """Returns a model's logits and any boxes, or its features, without what only training needs."""
    output = model(*inputs)
    if not isinstance(output, Mapping):
        return output
    if "pred_boxes" in output:
        return {key: output[key] for key in ("logits", "pred_boxes")}
    if "last_hidden_state" in output and "logits" not in output:
        return features_in(output)
    return next((output[key] for key in MAIN_OUTPUTS if key in output), output)


def features_in(output: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns a backbone's vector for the whole picture, if it has one, and those of the places."""
    return {key: output[key] for key in ("pooler_output", "last_hidden_state") if key in output}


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
    """Exports a model of pictures from timm, torchvision or transformers."""
    picture = {"image": example_picture(recipe)}
    return export(model, picture, _main_output, open_sides(recipe, "image"))


def export(
    model: torch.nn.Module, inputs: dict[str, torch.Tensor], call: Call, sizes: OpenSizes
) -> Exported:
    need("onnxscript", "vision")
    model.eval()

    def outputs_for(arrays: Mapping[str, Array]) -> dict[str, Array]:
        # These are copies, as a model may change its inputs in place.
        result = run(lambda *row: call(model, row), *map(torch.tensor, arrays.values()))
        return {
            f"{name}_out" if name in inputs else name: tensor.detach().numpy().copy()
            for name, tensor in named_outputs(result).items()
        }

    example = {name: tensor.numpy() for name, tensor in inputs.items()}
    cases = [(example, outputs_for(example))]
    report("Exporting", 0, 1)
    program = _traced(_Called(model, call).eval(), example, list(cases[0][1]), sizes)
    report("Exporting", 1, 1)
    graph: ir.Graph = program.model.graph
    _name_after_modules(graph)
    sizes = _within_guards(sizes, list(inputs), program.exported_program)
    for value in graph.inputs:
        mark(value, example[str(value.name)].shape, sizes.get(str(value.name), {}))
    for other in other_sizes(example, sizes):
        with contextlib.suppress(InputError):  # The module itself does not take this size.
            cases.append((other, outputs_for(other)))
    return Exported(program.model, cases)


def _traced(
    model: torch.nn.Module, example: dict[str, Array], outputs: list[str], sizes: OpenSizes
) -> Any:
    for name, axes in sizes.items():  # PyTorch takes a size of 1 for a constant.
        for size in (size for axis, size in axes.items() if example[name].shape[axis] == 1):
            example = resized(example, sizes, size.name, 2)
    dynamic = [dict.fromkeys(sizes.get(name, ()), torch.export.Dim.DYNAMIC) for name in example]
    try:
        with quiet():
            return torch.onnx.export(
                model,
                tuple(map(torch.tensor, example.values())),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=(tuple(dynamic),) if sizes else None,
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,  # ONNX Runtime folds constants many times faster.
                verbose=False,
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        how = " with these `dynamic_shapes=`" if sizes else ""
        raise EdgekitError(f"PyTorch cannot export this model to ONNX{how}: {cause}") from error


def _within_guards(sizes: OpenSizes, names: list[str], program: Any) -> OpenSizes:
    """Narrows each open size to the range in which the module takes the path that was traced."""
    nodes = {node.name: node for node in program.graph.nodes}
    traced = dict(zip(names, program.graph_signature.user_inputs, strict=True))
    narrowed: dict[str, OpenSize] = {}
    for name, axis, size in ((n, *pair) for n in sizes for pair in sizes[n].items()):
        length, size = nodes[traced[name]].meta["val"].shape[axis], narrowed.get(size.name, size)
        if isinstance(length, int) or length.node.expr.is_number:
            raise InputError(
                f"The module works only where {size.name} is {length}. Leave it fixed."
            )
        bounds = length.node.shape_env.bound_sympy(length.node.expr)
        # PyTorch assumes that a size is at least 2, without needing it.
        least = max(size.least, int(bounds.lower) if bounds.lower > 2 else 1)
        most = min(size.most or sys.maxsize, bounds.upper)
        narrowed[size.name] = OpenSize(size.name, least, int(most) if most < _ENDLESS else None)
    return {name: {n: narrowed[size.name] for n, size in sizes[name].items()} for name in sizes}


def _name_after_modules(graph: ir.Graph) -> None:
    for node in graph:
        scopes = re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
        if node.op_type in ("Conv", "Gemm", "MatMul") and len(scopes) > 1:
            node.name = _stored_name(node) or scopes[-2].removeprefix("model.") or node.name


def _stored_name(node: ir.Node) -> str | None:
    """A ``.pt2`` file has no modules, but its weights still have their modules' names."""
    weight = node.inputs[1]
    if weight and (maker := weight.producer()) and maker.op_type == "Transpose":
        weight = maker.inputs[0]
    found = re.fullmatch(r"model\.stored\d+__(\w+)__weight", str(weight and weight.name))
    return found[1].replace("__", ".") if found else None
