"""Every released name keeps working: a signature may gain parameters with defaults, and lose nothing."""

import ast
from pathlib import Path

import pytest

from tests.public_surface import MODULES, lines_of

RELEASED = Path(__file__).with_name("released_surface.txt").read_text().splitlines()


def by_name(lines):
    return {name: bracket + rest for name, bracket, rest in (line.partition("(") for line in lines)}


def parameters(signature):
    """Those that may go by position, in order, and those that may go by keyword; each with its default."""
    given = ast.parse(f"def f{signature or '()'}: ...").body[0].args
    names = [own.arg for own in (*given.posonlyargs, *given.args)]
    defaults = [None] * (len(names) - len(given.defaults)) + list(map(ast.unparse, given.defaults))
    keywords = dict(list(zip(names, defaults, strict=True))[len(given.posonlyargs) :])
    keywords |= {own.arg: d and ast.unparse(d) for own, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
    return list(zip(names, defaults, strict=True)), keywords


@pytest.mark.parametrize("module", MODULES)
def test_released_names_and_signatures_stand(module):
    pytest.importorskip(module.replace("cuops.torch", "torch"))
    inner = tuple(f"{other}." for other in MODULES if other.startswith(f"{module}."))
    released = by_name(line for line in RELEASED if line.startswith(f"{module}.") and not line.startswith(inner))
    today = by_name(lines_of(module))
    assert released
    assert released.keys() - today.keys() == set()
    for name, signature in released.items():
        (old_order, old_keywords), (order, keywords) = parameters(signature), parameters(today[name])
        assert [own for own, _ in order[: len(old_order)]] == [own for own, _ in old_order], name
        # A parameter that had no default may gain one.
        for old, new in ((dict(old_order), dict(order)), (old_keywords, keywords)):
            assert all(own in new and default in (None, new[own]) for own, default in old.items()), name
        added = [*order[len(old_order) :], *(pair for pair in keywords.items() if pair[0] not in old_keywords)]
        assert all(default is not None for _, default in added), name
