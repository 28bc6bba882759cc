"""The graph of a ``.pt2`` file as a module, which calls nothing but PyTorch's tensor operators.

``torch.export.load`` would unpickle it, evaluate its text as Python, and import what it names.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._export.serde import serialize

from edgekit.errors import InputError

#: As the file's JSON has it.
Json = Any

DTYPES = serialize._SERIALIZE_TO_TORCH_DTYPE

_ENUMS: dict[str, Mapping[Any, Any]] = {
    "as_scalar_type": DTYPES,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_PLAIN = {"as_int", "as_ints", "as_bool", "as_bools", "as_string", "as_strings", "as_int_lists"}
_ARITHMETIC = "add sub mul floordiv truediv mod neg eq ne lt le gt ge and_ or_"
#: What a graph does with sizes.
_OF_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"torch.sym_{n}": getattr(torch, f"sym_{n}") for n in ("int", "float", "max", "min", "not")},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "_operator.pow": lambda base, power: float(base) ** power,
}
#: These only set a mode for a graph of their own, which comes after so many arguments.
_WRAPPERS = {
    "torch.ops.higher_order.wrap_with_set_grad_enabled": 1,
    "torch.ops.higher_order.wrap_with_autocast": 4,
}
_ATEN, _TOUCH_FILES = "torch.ops.aten.", {"from_file", "save"}
_KEYWORD = 2


def _operator(target: str) -> Callable[..., Any]:
    if target in _OF_SIZES:
        return _OF_SIZES[target]
    name, _, overload = target.removeprefix(_ATEN).partition(".")
    if target.startswith(_ATEN) and name not in _TOUCH_FILES:
        found = getattr(getattr(torch.ops.aten, name, None), overload, None)
        if isinstance(found, torch._ops.OpOverload):
            return found
    raise InputError(
        f"The program calls {target}, which is no plain tensor operator of PyTorch. If the model "
        "is your own, give its module to edgekit.convert in Python."
    )


def _value(argument: Json, known: Mapping[str, Any]) -> Any:
    [(kind, given)] = argument.items()
    if kind in _PLAIN or kind == "as_graph":
        return given
    if kind in _ENUMS:
        return _ENUMS[kind][given]
    if kind in ("as_none", "as_device"):
        return None if kind == "as_none" else torch.device("cpu")
    if kind in ("as_float", "as_floats"):  # Infinity is stored as text.
        return float(given) if kind == "as_float" else list(map(float, given))
    if kind in ("as_name", "as_tensor"):
        return known[given if kind == "as_name" else given["name"]]
    if kind == "as_tensors":
        return [known[tensor["name"]] for tensor in given]
    if kind.startswith(("as_sym_", "as_optional_")):
        is_list = isinstance(given, list)
        return [_value(each, known) for each in given] if is_list else _value(given, known)
    raise InputError(f"The program has an argument {kind}, which edgekit does not read.")


def _named(argument: Json, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the names that an argument gives to a value, or to its items."""
    [(kind, given)] = argument.items()
    if kind == "as_tensors":
        yield from zip((tensor["name"] for tensor in given), value, strict=True)
    elif isinstance(given, dict) and (name := given.get("name") or given.get("as_name")):
        yield name, value


def _evaluated(graph: Json, inputs: Sequence[Any]) -> list[Any]:
    pairs = zip(graph["inputs"], inputs, strict=True)
    known = {name: each for port, value in pairs for name, each in _named(port, value)}
    for node in graph["nodes"]:
        target, ports = node["target"], node["outputs"]
        if target.startswith(f"{_ATEN}_assert_tensor_metadata"):
            continue  # The check would insist on the device and the type at the time of the export.
        given = [(port, _value(port["arg"], known)) for port in node["inputs"]]
        row = [value for port, value in given if port["kind"] != _KEYWORD]
        if target in _WRAPPERS:
            inner, *operands = row[_WRAPPERS[target] :]
            results = _evaluated(inner["graph"], operands)
        else:
            keywords = {port["name"]: value for port, value in given if port["kind"] == _KEYWORD}
            result = _operator(target)(*row, **keywords)
            results = result if len(ports) > 1 else [result]
        for port, value in zip(ports, results, strict=False):
            known.update(_named(port, value))
    return [_value(port, known) for port in graph["outputs"]]


def trained_operators(graph: Json) -> Iterator[str]:
    """Yields the operators that only a module in training mode calls so."""
    for node in graph["nodes"]:
        given = {port["name"]: next(iter(port["arg"].items())) for port in node["inputs"]}
        for inner in (value for kind, value in given.values() if kind == "as_graph"):
            yield from trained_operators(inner["graph"])
        values = {name: value for name, (kind, value) in given.items() if kind != "as_none"}
        is_training = any(values.get(key) is True for key in ("train", "training"))
        # Without running statistics, a batch norm works in the same way in both modes.
        differs = any(values.get(key) for key in ("p", "dropout", "running_mean"))
        if (is_training and differs) or values.get("dropout_p"):
            yield node["target"].removeprefix(_ATEN).partition(".")[0]


def _nested(tree: Json, leaves: Iterator[Any], tuples: Json) -> Any:
    """Gives the outputs their names and places again. Every container becomes a list or a dict."""
    if tree["type"] is None:
        return next(leaves)
    items = [_nested(child, leaves, tuples) for child in tree["children_spec"]]
    if tree["type"] == "collections.namedtuple":
        keys = tuples.get(tree["context"], {}).get("field_names")
    else:
        keys = json.loads(tree["context"]) if isinstance(tree["context"], str) else None
        keys = keys[0] if keys and isinstance(keys[0], list) else keys  # A dataclass's fields.
    return dict(zip(keys, items, strict=True)) if keys else items


class Program(torch.nn.Module):
    """A module that takes the exported program's own inputs in a row."""

    def __init__(self, module: Json, stored: Mapping[str, torch.Tensor]) -> None:
        """``module`` is the file's ``graph_module``, and ``stored`` has its tensors by name."""
        super().__init__()
        self._module, self._buffer_names = module, {}
        for number, spec in enumerate(module["signature"]["input_specs"]):
            [(kind, details)] = spec.items()
            if kind in ("parameter", "buffer", "tensor_constant"):
                name = details[f"{kind}_name"]
                # PyTorch writes this name into code, so it is held to letters and digits.
                own = self._buffer_names[number] = (
                    f"stored{number}__{re.sub('[^A-Za-z0-9_]', '__', name)}"
                )
                self.register_buffer(own, stored[name])
            elif kind not in ("user_input", "constant_input"):
                raise InputError(f"The program holds a {kind}, which is no tensor.")

    def forward(self, *inputs: torch.Tensor) -> Any:
        module, given = self._module, iter(inputs)

        def argument(number: int, spec: Json) -> Any:
            if "as_tensor" in spec.get("user_input", {}).get("arg", ()):
                return next(given)
            name = self._buffer_names.get(number)  # A constant is in the graph already.
            return name and getattr(self, name)

        row = [argument(*pair) for pair in enumerate(module["signature"]["input_specs"])]
        results = zip(
            _evaluated(module["graph"], row), module["signature"]["output_specs"], strict=True
        )
        leaves = (value for value, spec in results if "user_output" in spec)
        _, tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
        return _nested(tree, leaves, module.get("treespec_namedtuple_fields", {}))
