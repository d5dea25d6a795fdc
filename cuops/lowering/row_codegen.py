"""The body of a row kernel (cuda_src/kernels/row_program.cuh): passes over a row, and what is computed between them."""

import enum
from collections.abc import Collection, Sequence

from cuops import dtypes
from cuops.graph.nodes import Literal
from cuops.kernels import functors
from cuops.kernels.reducer import Reducer
from cuops.kernels.row_program import RowBody
from cuops.lowering.codegen import Source, held_in, indented, written_once
from cuops.schedule.terms import INSTRUCTIONS, Apply, RowResult, Running, Term, in_order, instructions_of

# Costly values that are kept from one pass to a later one. Each takes as many registers as an input.
_MOST_KEPT = 2


class Store(enum.Enum):
    OF_ELEMENT = enum.auto()
    OF_ROW = enum.auto()
    # For each position in the row, over the rows that a group of threads takes in turn.
    SUMMED = enum.auto()


class RowWriter:
    """Operand number n is `On` in the text: the inputs, and then the outputs."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Term],
        varying: Collection[Term],
        streamed: Collection[Term],
        stores: Sequence[tuple[Term, Store]],
    ) -> None:
        """`varying` inputs change along a row, and the `streamed` among them from row to row as well."""
        self._name, self._inputs, self._streamed, self._stores = name, inputs, streamed, stores
        self._terms = in_order(term for term, _ in stores)
        self._varying = set(varying)
        # The number of passes that must end before a term can be computed.
        self._pass_of: dict[Term, int] = {}
        for term in self._terms:
            is_result = isinstance(term, RowResult)
            self._pass_of[term] = max((self._pass_of[operand] for operand in term.operands), default=0)
            self._pass_of[term] += isinstance(term, RowResult | Running)
            if isinstance(term, Running) or (not is_result and self._varying.intersection(term.operands)):
                self._varying.add(term)
        self._results = [term for term in self._terms if isinstance(term, RowResult)]
        self._scans = [term for term in self._terms if isinstance(term, Running)]
        self.passes = max(self._pass_of.values())
        # Maps that need no result of the last reductions are stored beside them, which spares a pass.
        needs = (self._pass_of[term] for term, kind in stores if kind is not Store.OF_ROW)
        self._storing = max([self.passes - (self.passes > 0 and not self._scans), *needs])

    @property
    def reducers(self) -> list[tuple[Reducer, float]]:
        """The reducers, each with its divisor."""
        return [*((term.reducer, term.divisor) for term in self._results), *((term.reducer, 1) for term in self._scans)]

    def bodies(self) -> tuple[RowBody, RowBody]:
        """The second keeps costly values from one pass to a later one."""
        results, kinds = zip(*self._stores, strict=True)
        uses = tuple([(term in self._varying, term in self._streamed) for term in self._inputs])
        return written_once(
            lambda: (self._body(keeps=False), self._body(keeps=True)), (self._name, kinds, uses), results, self._inputs
        )

    def _body(self, *, keeps: bool) -> RowBody:
        source, kept = Source(self._name, self._terms, self._divisions()), self._worth_keeping() if keeps else {}
        source.carries = {scan: source.variable("c") for scan in self._scans}
        held = {term: source.variable("h") for term in self._inputs if term in self._streamed}
        names = {term: source.variable("k") for term in kept}
        sums = {index: source.variable("a") for index in self._stores_of(Store.SUMMED)}
        code = [f"auto {name} = rows.template hold<{self._operand(term)}>();" for term, name in held.items()]
        code += [f"typename Rows::template Kept<{held_in(term.dtype)}> {name};" for term, name in names.items()]
        code += [
            f"typename Rows::template Carry<{self._reducer(scan)}> {name};" for scan, name in source.carries.items()
        ]
        of_row: dict[Term, str] = {}
        for term in self._inputs:
            if term not in self._varying:
                of_row[term] = source.variable()
                code.append(f"const auto {of_row[term]} = rows.template load<{self._operand(term)}>();")
        for number in range(self.passes + 1):
            code += self._between_passes(source, number, of_row)
            code += [] if keeps else self._totals_of_parts(source, number, held, of_row)
            fed = {result: source.variable("s") for result in self._fed_in(number)}
            code += [f"typename Rows::template States<{self._reducer(result)}> {name};" for result, name in fed.items()]
            earlier = {term: name for term, name in names.items() if kept[term] < number}
            writes = [(f"at.feed({name}, {{}});", result.operands[0]) for result, name in fed.items()]
            writes += [(f"at.kept({name}) = {{}};", term) for term, name in names.items() if kept[term] == number]
            if number == self._storing:
                writes += [(f"at.template store<O{n}>({{}});", term) for n, term in self._stores_of(Store.OF_ELEMENT)]
                writes += [(f"at.add({name}, {{}});", term) for (_, term), name in sums.items()]
            code += self._pass(source, number, writes, held, earlier, of_row)
            for result, name in fed.items():
                of_row[result], index = source.variable(), self._results.index(result)
                finish = f"rows.template finish<{held_in(result.dtype)}>({name}, {number}, {index})"
                code.append(f"const auto {of_row[result]} = {finish};")
        if writes := [(f"rows.template store<O{slot}>({{}});", term) for slot, term in self._stores_of(Store.OF_ROW)]:
            given = {term: f"{line}.at[k]" for term, line in of_row.items()}
            code += ["{", *indented(["constexpr int N = Rows::results;", *_written(source, writes, given)]), "}"]
        if sums:
            code = [
                *(f"auto {name} = rows.template zeros<{held_in(term.dtype)}>();" for (_, term), name in sums.items()),
                *("do {", *indented(code), "} while (rows.next_turn());"),
                *(f"rows.template store_sums<O{slot}>({name});" for (slot, _), name in sums.items()),
            ]

        operands = ", ".join(f"class O{slot}" for slot in range(len(self._inputs) + len(self._stores)))
        members = [
            f"template <class Rows, {operands}>",
            "static CUOPS_INLINE void run(Rows& rows) {",
            *indented(code),
            "}",
        ]
        last = self._reached(self._wanted_in(self._storing), kept)
        live = (held, [*kept, *(term for term in held if term in last)])
        sizes = {
            term: (term.dtype if term in held else dtypes.computed(term.dtype)).itemsize for term in (*held, *kept)
        }
        held_bytes = max(sum(map(sizes.__getitem__, terms)) for terms in live)
        held_bytes += sum(term.dtype.itemsize for _, term in sums)
        functor = source.functor(members, *["scans"] * bool(self._scans))
        return RowBody(functor, max(held_bytes, 4), self._storing, bool(self._scans))

    def _totals_of_parts(
        self, source: Source, number: int, held: dict[Term, str], of_row: dict[Term, str]
    ) -> list[str]:
        """What the scans of a split row start from."""
        fed = {scan: source.variable("s") for scan in self._scans if self._pass_of[scan] == number + 1}
        code = [f"typename Rows::template States<{self._reducer(scan)}> {name};" for scan, name in fed.items()]
        writes = [(f"at.feed({name}, {{}});", scan.operands[0]) for scan, name in fed.items()]
        code += self._pass(source, number, writes, held, {}, of_row)
        for scan, name in fed.items():
            index = len(self._results) + self._scans.index(scan)
            code.append(f"rows.pass_on({name}, {source.carries[scan]}, {number}, {index});")
        return ["if constexpr (Rows::is_split) {", *indented(code), "}"] if fed else []

    def _divisions(self) -> dict[Term, str]:
        return {
            term: "DivideByRow"
            for term in self._varying
            if isinstance(term, Apply)
            and (term.formula.functor, dtypes.computed(term.dtype)) == (functors.DIVIDE, dtypes.FLOAT32)
            and term.operands[1] not in self._varying
        }

    def _operand(self, term: Term) -> str:
        return f"O{self._inputs.index(term)}"

    def _reducer(self, result: RowResult | Running) -> str:
        return result.reducer.instance_with("typename Rows::Position")

    def _fed_in(self, number: int) -> list[RowResult]:
        return [result for result in self._results if self._pass_of[result] == number + 1]

    def _wanted_in(self, number: int) -> list[Term]:
        stored = [term for term, kind in self._stores if kind is not Store.OF_ROW and number == self._storing]
        return [*(result.operands[0] for result in self._fed_in(number)), *stored]

    def _reached(self, results: Sequence[Term], at_hand: Collection[Term]) -> list[Term]:
        """What a pass computes or reads for these results."""
        return in_order(results, lambda term: term.operands if term in self._varying and term not in at_hand else ())

    def _worth_keeping(self) -> dict[Term, int]:
        """The terms to keep in registers, each with the pass that first computes it."""
        computed_in: dict[Term, int] = {}
        kept: dict[Term, int] = {}
        for number in range(self.passes + 1):
            costly = {
                term
                for term in computed_in
                if instructions_of(part for part in self._reached([term], kept) if part in self._varying)
                >= INSTRUCTIONS["medium"]
            }
            for term in self._reached(self._wanted_in(number), {*costly, *kept}):
                if term in costly and len(kept) < _MOST_KEPT:
                    kept[term] = computed_in[term]
                elif isinstance(term, Apply) and term in self._varying:
                    computed_in.setdefault(term, number)
        return kept

    def _stores_of(self, kind: Store) -> list[tuple[int, Term]]:
        """The terms that are stored in this way, each after its operand's number."""
        return [(slot, term) for slot, (term, store) in enumerate(self._stores, len(self._inputs)) if store is kind]

    def _between_passes(self, source: Source, number: int, of_row: dict[Term, str]) -> list[str]:
        """Compute once for each row what a later step uses."""
        due = [term for term in self._terms if isinstance(term, Apply) and term not in self._varying]
        lines = [(source.variable(), term) for term in due if self._pass_of[term] == number]
        if not lines:
            return []
        computing = source.compute(lines, {term: f"{line}.at[k]" for term, line in of_row.items()})
        of_row.update({term: line for line, term in lines})
        declared = [f"Line<{held_in(term.dtype)}, Rows::results> {line};" for line, term in lines]
        return [*declared, "{", *indented(["constexpr int N = Rows::results;", *computing]), "}"]

    def _pass(
        self,
        source: Source,
        number: int,
        writes: Sequence[tuple[str, Term]],
        held: dict[Term, str],
        kept: dict[Term, str],
        of_row: dict[Term, str],
    ) -> list[str]:
        if not writes:
            return []
        given = {term: f"of_row({line}, k)" for term, line in of_row.items()}
        code, fetched = ["constexpr int N = decltype(at)::width;"], []
        for term in self._reached([term for _, term in writes], kept):
            if term in given or isinstance(term, Literal) or (isinstance(term, Apply | Running) and term not in kept):
                continue
            line = source.variable()
            if term in kept:
                code.append(f"const auto& {line} = at.kept({kept[term]});")
            elif term in held:
                code.append(f"const auto {line} = at.load({held[term]});")
                fetched.append(held[term])
            else:
                code.append(f"const auto {line} = at.template load<{self._operand(term)}>();")
            given[term] = f"{line}.at[k]"
        code += _written(source, writes, given)
        return [f"rows.each({number}, [&](auto at) CUOPS_LAMBDA {{", *indented(code), f"{', '.join(['}', *fetched])});"]


def _written(source: Source, writes: Sequence[tuple[str, Term]], given: dict[Term, str]) -> list[str]:
    """Each write is a statement with a gap for its line, and the term that fills that."""
    lines = [(source.variable(), term) for _, term in writes]
    return [
        *(f"Line<{held_in(term.dtype)}, N> {line};" for line, term in lines),
        *source.compute(lines, given),
        *(statement.format(line) for (statement, _), (line, _) in zip(writes, lines, strict=True)),
    ]
