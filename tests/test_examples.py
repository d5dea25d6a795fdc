"""Each example checks itself against its plain NumPy form."""

import runpy

import pytest

from cuops.bench.machine_code.nvrtc import compile_cubin
from tests.processes import ROOT, finish, start


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize(("name", "calls"), [("black_scholes", 1), ("adam", 5), ("stencil", 10), ("phase_screen", 1)])
def test_fused_examples(device, name, calls, capsys, request):
    example(name)["main"](device.backend)
    assert "agrees with NumPy" in capsys.readouterr().out
    if device.name == "simulator":
        assert len(request.getfixturevalue("simulator").launches) == calls


@pytest.mark.sanitize
@pytest.mark.only_on("simulator", "cuda")
def test_the_tile_kernel(device, capsys):
    example("tile_kernel")["main"](device.backend)
    assert "agrees with NumPy" in capsys.readouterr().out


def test_nvrtc_compiles_the_tile_kernel(nvrtc):
    assert b"weigh" in compile_cubin(example("tile_kernel")["SOURCE"], "sm_90")


def test_an_example_runs_as_a_script():
    assert "agrees with NumPy" in finish(start("examples/adam.py"))[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "iterations", "most"), [("wave_inversion", 12, 0.5), ("phase_retrieval", 40, 0.01)])
def test_the_examples_of_gradients(name, iterations, most, tmp_path):
    pytest.importorskip("matplotlib")
    assert example(name)["main"](tmp_path / "picture.png", n=16, iterations=iterations) < most
    assert (tmp_path / "picture.png").stat().st_size
