"""From nodes to a functor. Nothing of the user's reaches the source but one cleaned name, and numbers as bits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops import dtypes
from cuops.dtypes import C_NAMES, Casting, DType
from cuops.functions.fusion.graph import Apply, Input, Literal, Load, Node, Scalar, needed_for
from cuops.kernels import Functor
from cuops.ops.elementwise import Loop
from cuops.runtime.arguments import Argument

# Rough instructions for an operation of each cost class, and the most that a functor of that class has.
_INSTRUCTIONS = {"light": 1, "medium": 14, "heavy": 60}
_MOST_INSTRUCTIONS = {"light": 12, "medium": 48}
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Expression:
    """A definition for the map family, whose types are already settled. `loop.functor` takes `inputs`."""

    name: str
    inputs: tuple[Input, ...]
    loop: Loop

    @property
    def input_names(self) -> list[str]:
        return [node.leaf.description.name if isinstance(node, Load) else "a number" for node in self.inputs]

    def resolve(self, inputs: Sequence[Argument], dtype: DType | None, casting: Casting) -> Loop:
        return self.loop


def expression(name: str, results: Sequence[Node]) -> Expression:
    nodes = needed_for(results)
    inputs = tuple(node for node in nodes if isinstance(node, Load | Scalar))
    applied = [node for node in nodes if isinstance(node, Apply)]
    variables = {node: f"v{number}" for number, node in enumerate(nodes)}

    reads_signs = any(node.operation.functor.reads_signs for node in applied)
    cast = "signed_cast" if reads_signs else "cast"

    parameters = [f"{_held_in(node.dtype)} {variables[node]}" for node in inputs]
    body = [
        f"const {_held_in(node.dtype)} {variables[node]} = "
        f"{_literal(node) if isinstance(node, Literal) else _call(node, variables, cast)};"
        for node in nodes
        if isinstance(node, Literal | Apply)
    ]
    if len(results) == 1:
        returned = _held_in(results[0].dtype)
        body.append(f"return {variables[results[0]]};")
    else:
        returned = "void"
        parameters += [f"{_held_in(node.dtype)}& r{number}" for number, node in enumerate(results)]
        body += [f"r{number} = {variables[node]};" for number, node in enumerate(results)]

    functors = dict.fromkeys(node.operation.functor for node in applied)
    struct = f"Fused_{re.sub('[^A-Za-z0-9]+', '_', name).strip('_')[:_LONGEST_NAME]}"
    lines = [
        *(functor.definition for functor in functors if functor.definition),
        f"struct {struct} {{",
        f"  CUOPS_INLINE {returned} operator()({', '.join(parameters)}) const {{",
        *(f"    {line}" for line in body),
        "  }\n};\n",
        *([f"template <> inline constexpr bool keeps_signs<{struct}> = true;\n"] if reads_signs else []),
    ]
    headers = sorted({"core/cast.cuh", *(header for functor in functors for header in functor.headers)})
    loop = Loop(
        Functor(struct, tuple(headers), _cost(applied), "\n".join(lines)),
        tuple(node.dtype for node in inputs),
        tuple(node.dtype for node in results),
        {slot: (node.dtype, node.encode) for slot, node in enumerate(inputs) if isinstance(node, Scalar)},
    )
    return Expression(name, inputs, loop)


def _held_in(dtype: DType) -> str:
    return "bool" if dtype == dtypes.BOOL else C_NAMES[dtypes.computed(dtype)]


def _literal(node: Literal) -> str:
    if node.dtype == dtypes.BOOL:
        return "true" if any(node.stored) else "false"
    with np.errstate(invalid="ignore"):
        value = np.frombuffer(node.stored, node.dtype).astype(dtypes.computed(node.dtype))
    part = dtypes.real_part(value.dtype)
    parts = [f"bit_cast<{C_NAMES[part]}>({bits:#x}ull)" for bits in value.view(f"u{part.itemsize}").tolist()]
    return f"{{{', '.join(parts)}}}" if len(parts) == 2 else parts[0]


def _call(node: Apply, variables: dict[Node, str], cast: str) -> str:
    operation, arguments = node.operation, []
    for operand, loop in zip(node.operands, operation.loop, strict=True):
        text, is_half = variables[operand], dtypes.computed(loop) != loop
        # A cast to 16 bits rounds. A value that already has that dtype stays in float32.
        if is_half and (operation.needs_stored or operand.dtype != loop):
            text = f"{cast}<{C_NAMES[loop]}>({text})"
        if operand.dtype != loop and not (is_half and operation.needs_stored):
            text = f"{cast}<{_held_in(loop)}>({text})"
        arguments.append(text)
    return f"{cast}<{_held_in(node.dtype)}>({operation.functor.name}{{}}({', '.join(arguments)}))"


def _cost(applied: Sequence[Apply]) -> str:
    instructions = sum(_INSTRUCTIONS["light" if _is_square(node) else node.operation.functor.cost] for node in applied)
    return next((cost for cost, most in _MOST_INSTRUCTIONS.items() if instructions <= most), "heavy")


def _is_square(node: Apply) -> bool:
    """The compiler reduces ``x ** 2`` to a product."""
    exponent = node.operands[-1]
    is_power = node.operation.functor.name == "Power"
    return is_power and isinstance(exponent, Literal) and bool(np.frombuffer(exponent.stored, exponent.dtype) == 2)
