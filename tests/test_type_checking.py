"""The mistakes that mypy must catch, in users' programs and in cuops' own code."""

import re
import subprocess
import sys

import pytest

from tests.processes import ROOT

PRELUDE = """
import numpy as np
import cuops
from cuops.dtypes import FLOAT32
from cuops.graph.builder import Graph
from cuops.graph.nodes import Node, Reduce
from cuops.jit.recorder import Recorder
from cuops.kernels import Config, Functor
from cuops.kernels.gather import GatherProblem
from cuops.kernels.reducer import SUM_OF
from cuops.kernels.row_program import RowProblem
from cuops.graph.expression import Expression
from cuops.primitives.composition import composed
from cuops.primitives.primitive import NoOptions
from cuops.primitives.reduction import ReduceOptions
from cuops.problems import roles
from cuops.problems.program import Program
from cuops.runtime.arguments import Value

Floats = np.ndarray[tuple[int], np.dtype[np.float64]]
a: Floats
ddof: int
keepdims: bool
config: Config
graph: Graph
node: Node
program: Program
recorder: Recorder
x: Value
rows: GatherProblem
row_program: RowProblem

def product(options: NoOptions, x: Expression, y: Expression) -> Expression: return x * y

@cuops.fuse
def fused(x: Floats, by: float) -> Floats: return x

@cuops.jit
def jitted(x: Floats, by: float) -> Floats: return x

class Layer:
    @cuops.fuse(static=("n",))
    def fused(self, n: int) -> int: return n

    @cuops.jit
    def jitted(self, n: int) -> int: return n
"""

# Each gives a line that must pass, and one that must not, as «right|wrong».
LINES = """
cuops.«add|ad»(a, a).get()
cuops.«softmax|sofmax»
fused(«a, 2, out=a|"a", 1, 2, nope=3»)
«a|ddof» = fused(a, 2)
Layer().fused(«1|"a"»)
jitted(a, «2|"2"»)
«a|ddof» = jitted(a, 2)
jitted.«report|reprot»()
Layer().jitted(«1|"a"»)
cuops.var(a, None, None, None, «ddof, keepdims|keepdims, ddof»)
ReduceOptions(None, None, «keepdims, ddof|ddof, keepdims»)
graph.view(node, «node.dtype, node.layout|node.layout, node.dtype»)
Reduce(node, SUM_OF, «(0,), FLOAT32|FLOAT32, (0,)»)
program.add(roles.«gather|gahter»(rows, table=x, ids=x, out=x))
program.add(«roles.gather(rows, table=x, ids=x, out=x)|"gather", rows, x, x, x»)
program.add(roles.«gather|gather_sum»(rows, table=x, ids=x, out=x))
program.add(roles.gather(«rows|row_program», table=x, ids=x, out=x))
program.add(roles.gather(rows, table=x, «ids=x, |»out=x))
program.add(roles.gather(rows, «table=x, ids=x, out=x|x, x, x»))
recorder.«journal|jornal»
composed("product", «("x", "y")|("x",)», product)
Functor("Exp", (), "«medium|meduim»")
config["«block_size|blok_size»"]
config.get("«unroll|unrol»", 1)
"""


@pytest.mark.slow
def test_mypy_rejects_each_mistake_and_accepts_its_correction(tmp_path):
    pytest.importorskip("mypy")
    right, wrong = (re.sub(r"«(.*?)\|(.*?)»", side, LINES).strip().splitlines() for side in (r"\1", r"\2"))
    lines = [*PRELUDE.splitlines(), *right, *wrong]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    output = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True).stdout
    rejected = {lines[int(number) - 1] for number in re.findall(r"program\.py:(\d+): error:", output)}
    assert rejected == set(wrong), output
