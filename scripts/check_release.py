"""Install the wheel, the sdist and the git repository, each in a new environment outside the checkout, and run them.

It checks what is committed, and needs the network and the ``build`` package.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

USE = """
import importlib.metadata, sys
from pathlib import Path
import numpy as np
import cuops
from cuops.recsys import ALS, Interactions

assert importlib.metadata.version("cuops") == cuops.__version__
package = Path(cuops.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and Path(cuops.get_include()) == package / "cuda_src"
assert any(cuops.paths.SHIPPED_TUNING.glob("*.json")) and cuops.paths.SHIPPED_TUNING.is_relative_to(package)
assert not {"cuda_src", "tuning", "tests"} & {path.name for path in package.parent.iterdir()}
assert cuops.add(np.ones((2, 3)), np.arange(3)).tolist() == [[1, 2, 3]] * 2
model = ALS(factors=2, iterations=1).fit(Interactions.from_pairs(["a", "a", "b"], [1, 2, 1]))
assert model.recommend("b", 1)[0].tolist() == [2]
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        environment = {**os.environ, "PYTHONPATH": "", "CUOPS_CACHE_DIR": str(work / "cache")}

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=work, env=environment, check=True, stdout=subprocess.DEVNULL)

        run("git", "clone", "-q", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        readme = (work / "clone" / "README.md").read_text()
        sources = {
            "wheel": str(next(work.glob("dist/*.whl"))),
            "sdist": str(next(work.glob("dist/*.tar.gz"))),
            "git": f"git+{(work / 'clone').as_uri()}",
        }
        for kind, source in sources.items():
            run(sys.executable, "-m", "venv", kind)
            programs = work / kind / "bin"
            run(programs / "pip", "install", "-q", "--no-compile", "--disable-pip-version-check", source)
            run(programs / "python", "-c", USE)
            run(programs / "python", "-c", "".join(re.findall(r"```python\n(.*?)```", readme, re.S)))
            run(programs / "cuops", "info")
            print(f"the {kind} install works", flush=True)


if __name__ == "__main__":
    main()
