"""Tasks of PyLops and PyProximal."""

import numpy as np

from cuops.bench.programs.program import Call, Inputs, WholeProgram, call, tasks_of

PROGRAMS: list[WholeProgram] = []
pylops, pyproximal = tasks_of("pylops", PROGRAMS), tasks_of("pyproximal", PROGRAMS)


def _gradient(n: int) -> object:
    return call("pylops:Gradient", (n, n), edge=False, kind="forward")()


@pylops(test=60, cpu=400, cuda=4096)
def smooth_interpolation(make: Inputs, n: int) -> Call:
    known = np.sort(make.rng.choice(n * n, n * n // 3, replace=False))
    sampling, laplacian = call("pylops:Restriction", n * n, known)(), call("pylops:Laplacian", (n, n))()
    solver, samples = "pylops.optimization.leastsquares:regularized_inversion", make.image(n).ravel()[known]
    return call(solver, sampling, samples, [laplacian], epsRs=[0.5], engine="pylops", niter=10)


@pylops(test=60, cpu=200, cuda=4096)
def split_bregman(make: Inputs, n: int) -> Call:
    derivatives = [call("pylops:FirstDerivative", (n, n), axis=axis, kind="backward")() for axis in (0, 1)]
    problem = call("pylops:Identity", n * n)(), make.image(n).ravel(), derivatives
    options = {"niter_outer": 3, "niter_inner": 2, "epsRL1s": [0.3, 0.3], "engine": "pylops"}
    return call("pylops.optimization.sparsity:splitbregman", *problem, **options, kwargs_solver={"niter": 4})


@pylops(test=60, cpu=512, cuda=4096)
def sparse_inversion(make: Inputs, n: int) -> Call:
    integral, data = call("pylops:CausalIntegration", (n, n), sampling=1 / n)(), make.image(n).ravel()
    return call("pylops.optimization.sparsity:fista", integral, data, niter=10, eps=0.01, alpha=1.0)


@pylops(test=100, cpu=10_000, cuda=500_000, is_formula=True)
def reflectivity(make: Inputs, n: int) -> Call:
    rocks = [make.uniform(n, low=usual, high=1.2 * usual) for usual in (2500, 1300, 2000) * 2]
    return call("pylops.avo.avo:approx_zoeppritz_pp", *rocks, make.array(np.linspace(0, 40, 41)))


@pyproximal(test=60, cpu=400, cuda=4096)
def primal_dual(make: Inputs, n: int) -> Call:
    noisy = make.image(n).ravel()
    terms = call("pyproximal:L2", b=noisy)(), call("pyproximal:L21", ndim=2, sigma=0.1)(), _gradient(n)
    return call("pyproximal.optimization.primaldual:PrimalDual", *terms, 0 * noisy, tau=0.35, mu=0.35, niter=10)


@pyproximal(test=60, cpu=400, cuda=4096)
def linearized_admm(make: Inputs, n: int) -> Call:
    noisy = make.image(n).ravel()
    terms = call("pyproximal:L2", b=noisy)(), call("pyproximal:L1", sigma=0.1)(), _gradient(n)
    return call("pyproximal.optimization.primal:LinearizedADMM", *terms, 0 * noisy, tau=1.0, mu=0.125, niter=10)


@pyproximal(test=60, cpu=400, cuda=4096)
def bounded_deblurring(make: Inputs, n: int) -> Call:
    blur = call("pylops:Identity", n * n)() + 0.1 * call("pylops:Laplacian", (n, n))()
    terms = call("pyproximal:L2", Op=blur, b=make.image(n).ravel())(), call("pyproximal:Box", 0.0, 1.0)()
    start = make.image(n).ravel()
    return call("pyproximal.optimization.primal:ProximalGradient", *terms, start, tau=1.0, acceleration="fista")


@pyproximal(test=60, cpu=400, cuda=4096)
def total_variation(make: Inputs, n: int) -> Call:
    return call("pyproximal:TV.prox", call("pyproximal:TV", (n, n), sigma=0.1)(), make.image(n).ravel(), 1.0)
