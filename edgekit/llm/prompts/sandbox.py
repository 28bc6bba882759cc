"""Jinja for templates that nobody has vouched for.

Jinja's own sandbox keeps a template from Python. This one also meters it: loops and calls cost
steps, and every value that is built, searched or printed costs its size.
"""

import math
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Set, Sized, ValuesView
from functools import wraps
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

MAX_SOURCE_CHARACTERS = 128 << 10

#: Each limit is an allowance, and more in proportion to the conversation.
_STEPS, _STEPS_PER_MESSAGE = 200_000, 2000
_LARGEST_VALUE, _LARGEST_PER_CHARACTER = 1 << 20, 8
#: All values together may be this many times the largest.
_TURNOVER = 64
_NODES_PER_STEP, _ITEM_SIZE = 16, 8

_CONSTANT_TIME = {"length", "count", "first", "last", "default", "d", "get", "items"}
_TESTS_OF_TYPE = {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence"}
#: Native code does these. Other filters cost steps by the length of their input.
_NATIVE = {"trim", "string", "replace", "lower", "upper", "safe", "tojson", "format", "capitalize"}
#: Their result can be as large as the product of their arguments.
_MULTIPLYING = {"center", "ljust", "rjust", "zfill", "expandtabs", "translate", "to_bytes"}
_MULTIPLYING |= {"indent", "wordwrap", "batch", "slice", "round", "urlize"}
_FORMATTING = {"format", "format_map", "%", "strftime_now"}


def refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


class Meter:
    def __init__(self, messages: list[Any]) -> None:
        self._messages, self._input_size = messages, len(str(messages))
        self._steps = _STEPS + _STEPS_PER_MESSAGE * len(messages)
        self.largest = _LARGEST_VALUE + _LARGEST_PER_CHARACTER * self._input_size
        self._turnover = _TURNOVER * self.largest

    def step(self, count: int = 1) -> None:
        self._steps -= count
        if self._steps < 0:
            refuse("it does too much work")

    def charge(self, size: int) -> None:
        self._turnover -= size
        if size > self.largest:
            refuse("it builds too large a value")
        if self._turnover < 0:
            refuse("it does too much work")

    def size_of(self, value: Any) -> int:
        """Returns about the length of a value's text.

        Counting stops at the limit, as a value may hold itself.
        """
        if isinstance(value, str):
            return len(value)
        size, waiting = 0, [value]
        while waiting and size <= self.largest:
            value = waiting.pop()
            if isinstance(value, Namespace):
                value = value._Namespace__attrs
            if value is self._messages:
                size += self._input_size
            elif isinstance(value, str | bytes):
                size += len(value)
            elif isinstance(value, list | tuple | Set | Mapping | ValuesView):
                self.step(len(value) // _ITEM_SIZE)
                size += _ITEM_SIZE * len(value)
                waiting += value
                waiting += value.values() if isinstance(value, Mapping) else ()
        return size

    def charge_call(self, name: str, arguments: list[Any]) -> None:
        """Charges a call, before it runs, for the most that it could build.

        A method's object comes first.
        """
        self.step()
        if name in _CONSTANT_TIME:
            return
        sizes = list(map(self.size_of, arguments))
        self.charge(sum(sizes))
        factors = [abs(a) if type(a) is int else n for a, n in zip(arguments, sizes, strict=True)]
        first, *others = arguments or [None]
        if name in _MULTIPLYING or name == "*":
            self.charge(math.prod(max(factor, 1) for factor in factors))
        elif name == "replace" and len(others) > 1:
            self.charge(str(first).count(str(others[0])) * max(sizes[2:]))
        elif name == "join" and others:
            items, separator = (others[0], first) if isinstance(first, str) else (first, others[0])
            lengths = (len(side) if isinstance(side, Sized) else 1 for side in (items, separator))
            self.charge(math.prod(lengths))
        elif name in ("strip", "lstrip", "rstrip", "trim") and others:
            self.charge(sizes[0] * sizes[1] // _TURNOVER)
        elif name == "tojson" and others:  # Each line is indented by its depth.
            self.charge(sizes[0] // _ITEM_SIZE * max(factors[1:]))
        elif name in _FORMATTING and isinstance(first, str):
            widths = re.findall(r"[%:][^\d%{}]{0,3}(\d+)", first)
            if re.search(r"%[^\w%]*\*|:[^}]*\{", first):  # A width that is an argument.
                refuse("it builds too large a value")
            places = first.count("%") + first.count("{")
            self.charge(sum(int(width[:12]) for width in widths) + places * sum(sizes[1:]))


class _Metering(NodeTransformer):
    """Puts the meter where Jinja has no hook: into loops, comparisons, slices and ``~``."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            steps = 1 + sum(1 for _ in node.find_all(nodes.Node)) // _NODES_PER_STEP
            step = _through("_step", nodes.Const(steps))
            node.body.insert(0, nodes.ExprStmt(step))
            if isinstance(node, nodes.For) and node.test:
                node.test = nodes.And(step, node.test)
        elif isinstance(node, nodes.Concat):
            parts = _through("_whole", nodes.List(node.nodes))
            return _through("join", parts)
        elif isinstance(node, nodes.Compare):
            node.expr = _through("_whole", node.expr)
            for operand in node.ops:
                operand.expr = _through("_whole", operand.expr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _through("_sliced", node)
        return node


def _through(name: str, value: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)


class Sandbox(ImmutableSandboxedEnvironment):
    """A Jinja environment with limits. Give it a new ``meter`` for each rendering."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, finalize=self._whole, **options)
        self.meter = Meter([])
        del self.globals["lipsum"]
        self.filters.update(filters)
        self.filters = {name: self._metered(name, run) for name, run in self.filters.items()}
        self.filters |= {"_step": self._step, "_whole": self._whole, "_sliced": self._sliced}
        tests: dict[str, Any] = self.tests
        self.tests = {
            name: test if name in _TESTS_OF_TYPE else self._metered("string", test)
            for name, test in tests.items()
        }

    def metered_template(self, source: str) -> jinja2.Template:
        if len(source) > MAX_SOURCE_CHARACTERS:
            refuse(f"it has more than {MAX_SOURCE_CHARACTERS:,} characters")
        tree = _Metering().visit(self.parse(source))
        return self.from_string(tree.set_lineno(1).set_environment(self))

    def concat(self, pieces: Iterator[str]) -> str:  # type: ignore[override]
        """Jinja joins the output of a template, a macro and a block with this."""
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            if (size := size + len(piece)) > self.meter.largest:
                break
        self.meter.charge(size)
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Jinja wraps the method that formats a string.
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        args = tuple(map(_listed, args))
        given = [*args, *(value for key, value in kwargs.items() if not key.startswith("_"))]
        if not isinstance(function, Macro):  # That is metered from the inside.
            name = getattr(function, "__name__", "")
            self.meter.charge_call(name, given if owner is None else [owner, *given])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            refuse("it builds too large a value")
        if isinstance(left, int) and isinstance(right, int):
            if max(abs(left), abs(right)) >> 64:
                refuse("it builds too large a value")
        elif operator == "+" and isinstance(left, list):
            self.meter.charge(len(left) + len(right))
        else:
            self.meter.charge_call(operator, [left, right])
        return super().call_binop(context, operator, left, right)

    def _metered(self, name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        passed = 1 if hasattr(run, "jinja_pass_arg") else 0  # Jinja's own argument comes first.

        @wraps(run)
        def metered(*args: Any, **kwargs: Any) -> Any:
            given = list(map(_listed, args[passed:]))
            self.meter.charge_call(name, [*given, *kwargs.values()])
            if name not in _NATIVE | _CONSTANT_TIME and given and isinstance(given[0], Sized):
                self.meter.step(len(given[0]) // _ITEM_SIZE)
            return run(*args[:passed], *given, **kwargs)

        return metered

    def _step(self, count: int) -> bool:
        self.meter.step(count)
        return True

    def _whole(self, value: Any) -> Any:
        self.meter.charge(self.meter.size_of(value))
        return value

    def _sliced(self, value: Any) -> Any:
        self.meter.charge(len(value) if isinstance(value, Sized) else 0)
        return value


def _listed(value: Any) -> Any:
    """What a lazy filter gives has no size until it has run."""
    return list(value) if isinstance(value, Generator) else value
