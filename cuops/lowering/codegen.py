"""From terms to C++. Nothing of the user's reaches the source but one cleaned name, and numbers as bits."""

import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar, cast

import numpy as np

from cuops import dtypes
from cuops.dtypes import C_NAMES, DType
from cuops.graph.nodes import Literal
from cuops.kernels import Functor
from cuops.kernels.map import Cost
from cuops.recent import remember
from cuops.schedule.terms import Apply, RowResult, Running, Term, in_order, instructions_of

# The most instructions that a functor of each cost class has.
_MOST_INSTRUCTIONS: dict[Cost, int] = {"light": 12, "medium": 48}
_LONGEST_NAME = 64
# A large program has some dozens of kernels.
_MOST_WRITTEN = 256

_Code = TypeVar("_Code")
_written: dict[Hashable, object] = {}


def held_in(dtype: DType) -> str:
    return "bool" if dtype == dtypes.BOOL else C_NAMES[dtypes.computed(dtype)]


class Source:
    """The text of one generated struct. Its code works on whole lines of `N` elements."""

    def __init__(self, name: str, terms: Iterable[Term], on_lines: Mapping[Term, str] | None = None) -> None:
        """`terms` are all that it will compute. `on_lines` has functors of lines that replace their own."""
        self._applied = [term for term in terms if isinstance(term, Apply)]
        self._on_lines: dict[Term, str] = {
            term: term.formula.functor.name for term in self._applied if _takes_whole_lines(term)
        }
        self._on_lines.update(on_lines or {})
        self._functors = list(dict.fromkeys(term.formula.functor for term in self._applied))
        self._reads_signs = any(functor.reads_signs for functor in self._functors)
        self._cast = "signed_cast" if self._reads_signs else "cast"
        self._variables = 0
        # For each scan in a row kernel, the variable that has what came before.
        self.carries: dict[Running, str] = {}
        self.struct = f"Fused_{re.sub('[^A-Za-z0-9]+', '_', name).strip('_')[:_LONGEST_NAME]}"

    def variable(self, prefix: str = "v") -> str:
        self._variables += 1
        return f"{prefix}{self._variables - 1}"

    def functor(self, members: Sequence[str], *traits: str) -> Functor:
        lines = [
            *(functor.definition for functor in self._functors if functor.definition),
            f"struct {self.struct} {{",
            *indented(members),
            "};",
            *(
                f"template <> inline constexpr bool {trait}<{self.struct}> = true;"
                for trait in (*traits, *["keeps_signs"] * self._reads_signs)
            ),
        ]
        headers = sorted({"core/cast.cuh", *(header for functor in self._functors for header in functor.headers)})
        instructions = instructions_of(self._applied)
        cost: Cost = next((cost for cost, most in _MOST_INSTRUCTIONS.items() if instructions <= most), "heavy")
        return Functor(self.struct, tuple(headers), cost, "\n".join(lines) + "\n")

    def compute(self, results: Sequence[tuple[str, Term]], given: Mapping[Term, str]) -> list[str]:
        """Fill each of the named lines with its term. `given` spells element `k` of the terms that are at hand."""

        def operands_of(term: Term) -> Sequence[Term]:
            return term.operands if isinstance(term, Apply | Running) and term not in given else ()

        terms = in_order((term for _, term in results), operands_of)
        applied = [term for term in terms if isinstance(term, Apply | Running) and term not in given]
        spelled: dict[Term, str] = {term: _literal(term) for term in terms if isinstance(term, Literal)}
        spelled.update(given)
        # GCC 12 makes no AVX-512 of a loop that chooses doubles by a test of bytes, so such a test ends its loop.
        has_doubles = any(term.dtype.itemsize >= 8 for term in applied)
        byte_tests = {term for term in applied if has_doubles and _tests_bytes(term)}
        # So does a functor that takes whole lines. What a later loop uses must be a line.
        loop_of, loop = dict[Term, int](), 0
        for term in applied:
            loop_of[term], loop = (
                loop,
                loop + (term in self._on_lines or term in byte_tests or isinstance(term, Running)),
            )
        uses = [
            *((operand, loop_of[term]) for term in applied for operand in term.operands),
            *((t, loop) for _, t in results),
        ]
        outlasting = {term for term, used_in in uses if loop_of.get(term, used_in) != used_in}

        code = self._widened_bytes(applied, given, spelled) if has_doubles else []
        body: list[str] = []
        for term in applied:
            name, kind = self.variable(), held_in(term.dtype)
            if isinstance(term, Running):
                body.append(f"{name}.at[k] = cast<{kind}>({spelled[term.operands[0]]});")
                code += [f"Line<{kind}, N> {name};", *_loop(body), f"rows.scan(at, {self.carries[term]}, {name});"]
                spelled[term], body = f"{name}.at[k]", []
                continue
            arguments = self._arguments(term, spelled.__getitem__)
            if term in self._on_lines:
                lines = [self.variable() for _ in arguments]
                body += [f"{line}.at[k] = {argument};" for line, argument in zip(lines, arguments, strict=True)]
                kinds = zip((kind, *map(held_in, term.formula.loop)), (name, *lines), strict=True)
                code += [" ".join(f"Line<{held}, N> {line};" for held, line in kinds), *_loop(body)]
                code.append(f"apply_to_line<{self._on_lines[term]}>({', '.join([name, *lines])});")
                spelled[term], body = f"{name}.at[k]", []
                continue
            value = f"{self._cast}<{kind}>({term.formula.functor.name}{{}}({', '.join(arguments)}))"
            code += [f"Line<{'Flag' if kind == 'bool' else kind}, N> {name};"] if term in outlasting else []
            spelled[term] = f"{name}.at[k]" if term in outlasting else name
            body.append(f"{spelled[term] if term in outlasting else f'const {kind} {name}'} = {value};")
            if term in byte_tests:
                code, body = code + _loop(body), []
        return code + _loop([*body, *(f"{line}.at[k] = {spelled[term]};" for line, term in results)])

    def _widened_bytes(self, applied: Sequence[Term], given: Mapping[Term, str], spelled: dict[Term, str]) -> list[str]:
        """Widen the given masks, and the bytes that are only used in wider dtypes. They are spelled so from then on."""
        maps = [term for term in applied if isinstance(term, Apply)]
        uses = [use for term in maps for use in zip(term.operands, term.formula.loop, strict=True)]
        as_bytes = {operand for operand, loop in uses if loop.itemsize == 1 and operand.dtype != dtypes.BOOL}
        code = []
        for term in dict.fromkeys(operand for operand, _ in uses):
            if term.dtype.itemsize == 1 and term not in as_bytes and given.get(term, "").endswith(".at[k]"):
                line, narrow = self.variable(), given[term].removesuffix("[k]")
                code.append(f"Line<Widened<{held_in(term.dtype)}>::type, N> {line}; widen({line}.at, {narrow});")
                spelled[term] = f"{line}.at[k]"
        return code

    def _arguments(self, term: Apply, spell: Callable[[Term], str]) -> list[str]:
        formula, arguments = term.formula, []
        for operand, loop in zip(term.operands, formula.loop, strict=True):
            text, is_half = spell(operand), dtypes.computed(loop) != loop
            text = f"truth({text})" if operand.dtype == dtypes.BOOL and text.endswith("]") else text
            # A cast to 16 bits rounds. A value that already has that dtype stays in float32.
            if is_half and (formula.rounds or operand.dtype != loop):
                text = f"{self._cast}<{C_NAMES[loop]}>({text})"
            if operand.dtype != loop and not (is_half and formula.rounds):
                text = f"{self._cast}<{held_in(loop)}>({text})"
            arguments.append(text)
        return arguments


def written_once(write: Callable[[], _Code], traits: Hashable, *groups: Collection[Term]) -> _Code:
    """Return ``write()``, whose code depends only on `traits` and on what these groups of terms compute.

    Most new shapes change only what the terms load, and so find their code here.
    """
    numbers = {term: number for number, term in enumerate(in_order(itertools.chain(*groups)))}
    computed = [(type(term), term.dtype, _operation(term), *map(numbers.get, term.operands)) for term in numbers]
    key = traits, tuple(computed), *[tuple(map(numbers.get, group)) for group in groups]
    if (code := _written.get(key)) is None:
        remember(_written, key, code := write(), _MOST_WRITTEN)
    return cast(_Code, code)


def _operation(term: Term) -> Hashable:
    if isinstance(term, Apply):
        return term.formula, term.instructions
    return term.stored if isinstance(term, Literal) else term.reducer if isinstance(term, RowResult | Running) else None


def map_functor(name: str, inputs: Sequence[Term], results: Sequence[Term]) -> Functor:
    return written_once(lambda: _map_functor(name, inputs, results), name, results, inputs)


def _map_functor(name: str, inputs: Sequence[Term], results: Sequence[Term]) -> Functor:
    source = Source(name, in_order(results))
    given, outputs = {term: source.variable() for term in inputs}, [(source.variable("r"), term) for term in results]
    parameters = [
        *(f"const Line<{held_in(term.dtype)}, N>& {line}" for term, line in given.items()),
        *(f"Line<{held_in(term.dtype)}, N>& {line}" for line, term in outputs),
    ]
    body = source.compute(outputs, {term: f"{line}.at[k]" for term, line in given.items()})
    members = [
        "template <int N>",
        f"CUOPS_INLINE void operator()({', '.join(parameters)}) const {{",
        *indented(body),
        "}",
    ]
    return source.functor(members, "works_on_lines")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _loop(body: Sequence[str]) -> list[str]:
    return ["CUOPS_EACH_ELEMENT", "for (int k = 0; k < N; ++k) {", *indented(body), "}"]


def _tests_bytes(term: Term) -> bool:
    return isinstance(term, Apply) and term.dtype == dtypes.BOOL and term.formula.loop[0].char in "bB"


def _takes_whole_lines(term: Apply) -> bool:
    """A functor takes lines to choose a shortcut or call the vector library. With literals, the compiler chooses."""
    functor, dtype = term.formula.functor, dtypes.computed(term.dtype)
    deciding = [term.operands[slot] for slot in functor.shortcut_operands]
    if dtype.char not in functor.library_dtypes:
        return (dtype.kind == "f" or dtype.char in "lL") and not all(
            isinstance(operand, Literal) for operand in deciding
        )
    return not deciding or not all(isinstance(operand, Literal) and _is_cheap_exponent(operand) for operand in deciding)


def _is_cheap_exponent(node: Literal) -> bool:
    """This must agree with `Power::takes_shortcut`."""
    return bool(np.frombuffer(node.stored, node.dtype)[0] in (-1, 0, 0.5, 1, 2, 3, 4, 5))


def _literal(node: Literal) -> str:
    if node.dtype == dtypes.BOOL:
        return "true" if any(node.stored) else "false"
    with np.errstate(invalid="ignore"):
        value = np.frombuffer(node.stored, node.dtype).astype(dtypes.computed(node.dtype))
    part = dtypes.real_part(value.dtype)
    parts = [f"bit_cast<{C_NAMES[part]}>({bits:#x}ull)" for bits in value.view(f"u{part.itemsize}").tolist()]
    return f"{held_in(node.dtype)}{{{', '.join(parts)}}}" if len(parts) == 2 else parts[0]
