"""Declaring an operation as a few lines of array arithmetic, which the scheduler then cuts into kernels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Concatenate, TypeAlias, TypedDict, Unpack, overload

from cuops import scalars
from cuops.dtypes import Casting, DType
from cuops.graph.builder import Graph
from cuops.graph.expression import Expression
from cuops.graph.nodes import COMPUTED, Input, Node, Parameter
from cuops.lowering.groups import add_graph
from cuops.primitives.primitive import Kind, Options, Primitive
from cuops.problems.maps import check_out
from cuops.problems.program import KernelMap, Program
from cuops.problems.roles import GRAPH_KERNELS
from cuops.runtime.arguments import Value

_Results: TypeAlias = Expression | tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Composed(Primitive[Options]):
    """`body` takes the options, and an expression or None for each operand. Its nodes fuse with their neighbours."""

    operands: tuple[str, ...]
    body: Callable[Concatenate[Options, ...], _Results]
    _: KW_ONLY
    kernels: KernelMap = field(default_factory=GRAPH_KERNELS.copy)
    # Whether the body gives the next version of the first operand's buffer, and not results.
    updates_first: bool = False
    # For a call by itself, it may add a handwritten kernel where that is measurably faster. It returns whether it did.
    shortcut: Callable[Concatenate[Program, Options, ...], bool] | None = None

    @property
    def operand_names(self) -> tuple[str, ...]:
        return self.operands

    def expand(self, graph: Graph, options: Options, operands: Sequence[Node | None], out: DType | None) -> list[Node]:
        given = [node and Expression(graph, node, name) for name, node in zip(self.operands, operands, strict=True)]
        results = self.body(options, *given)
        nodes = [result.node for result in (results if isinstance(results, tuple) else (results,))]
        taken = {node.base for node in operands if node}
        return [graph.copy(node) if node.base in taken and not self.updates_first else node for node in nodes]

    def lower(self, program: Program, options: Options, operands: Sequence[Value | None]) -> None:
        if self.shortcut and self.shortcut(program, options, *operands):
            return
        graph, out = Graph(self.name), program.out
        arguments = [graph.add(_argument(program, value)) if value else None for value in operands]
        nodes = self.expand(graph, options, arguments, None)
        if out:
            check_out(out, nodes[0].shape, nodes[0].dtype, self.out_casting)
            value = graph.copy(nodes[0], rounds=True)
            nodes = [graph.update(target := graph.add(Input(out)), out.dtype, target.layout, value)]
        if written := operands[0] if self.updates_first else out:
            check_out(written, written.shape, written.dtype, "no")
            add_graph(program, graph, (), nodes)
            program.results, program.written[written.slot] = (written,), False
        else:
            stored = [graph.fresh(node) if isinstance(node.base, COMPUTED) else node for node in nodes]
            program.results = tuple(add_graph(program, graph, stored, ()))


class _Traits(TypedDict, total=False):
    kind: Kind
    optional: Collection[str]
    out_casting: Casting
    updates_first: bool


@overload
def composed(
    name: str, operands: tuple[str], body: Callable[[Options, Expression], _Results], **traits: Unpack[_Traits]
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str],
    body: Callable[[Options, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str, str],
    body: Callable[[Options, Expression, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str, str, str],
    body: Callable[[Options, Expression, Expression, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
def composed(
    name: str, operands: tuple[str, ...], body: Callable[..., _Results], **traits: Unpack[_Traits]
) -> Composed[Options]:
    """Declare one, in such a way that a type checker counts the body's parameters."""
    return Composed(name, operands, body, **traits)


def _argument(program: Program, value: Value) -> Node:
    if value.is_array:
        return Input(value)
    return Parameter(program.encoded(value, value.dtype, scalars.encoder(value.dtype, value.name)))
