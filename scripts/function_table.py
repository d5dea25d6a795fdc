"""Rewrites the table of functions in docs/elementwise.md from their declarations."""

from collections import defaultdict
from pathlib import Path

import cuops
from cuops import dtypes
from cuops.dtypes import DType
from cuops.functions import DECLARATIONS, ELEMENTWISE
from cuops.primitives.elementwise import Bound, Elementwise

PAGE = Path(__file__).parents[1] / "docs" / "elementwise.md"
START, END = "<!-- scripts/function_table.py writes this table. -->\n", "<!-- End of the table. -->"
FAMILIES = {"bool": (dtypes.BOOL,), "int": dtypes.INTEGERS, "float": dtypes.FLOATS, "complex": dtypes.COMPLEXES}


def computes_in(declaration: Elementwise, dtype: DType) -> bool:
    try:
        loop = declaration.types([dtype] * len(declaration.operands), None)
    except TypeError:
        return False
    return loop[0] == dtype and dtypes.kind_of(dtype) in declaration.kinds


def described(bound: Bound) -> str:
    text = f"{bound.ulps:g} ulp" if bound.ulps else "exact"
    if bound.absolute:
        text += f" or {bound.absolute:.0e}".replace("e-0", "e-")
    if bound.complex_ulps:
        text += f"; complex {bound.complex_ulps:g} ulp"
    return f"{text} ({bound.note})" if bound.note else text


def table() -> str:
    """Functions with the same dtypes and the same bound share a row."""
    rows = defaultdict(list)
    for name, declaration in sorted(DECLARATIONS.items()):
        others = (other for other in cuops.__all__ if other != name and getattr(cuops, other) is ELEMENTWISE[name])
        families = (family for family, members in FAMILIES.items() if all(computes_in(declaration, d) for d in members))
        names = ", ".join(f"`{other}`" for other in others)
        rows[", ".join(families), described(declaration.bound)].append(f"`{name}` ({names})" if names else f"`{name}`")
    lines = [f"| {', '.join(functions)} | {families} | {bound} |" for (families, bound), functions in rows.items()]
    return "\n".join(["| functions (other names) | compute in | bound |", "|---|---|---|", *lines]) + "\n"


def updated_page() -> str:
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(START)
    return f"{before}{START}\n{table()}\n{rest[rest.index(END) :]}"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
