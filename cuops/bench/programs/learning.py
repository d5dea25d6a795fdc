"""Tasks of SciPy and scikit-learn, which take CuPy's arrays through the array API."""

import numpy as np

from cuops.bench.programs.program import Call, Inputs, WholeProgram, call, tasks_of

PROGRAMS: list[WholeProgram] = []
scipy, sklearn = tasks_of("scipy", PROGRAMS), tasks_of("scikit-learn", PROGRAMS)


@scipy(test=10, cpu=2000, cuda=50_000)
def logsumexp(make: Inputs, n: int) -> Call:
    return call("scipy.special:logsumexp", make.uniform(n, 1000, low=-20), axis=1)


@scipy(test=10, cpu=2000, cuda=50_000)
def describe(make: Inputs, n: int) -> Call:
    return call("scipy.stats:describe", make.uniform(n, 1000), axis=1)


@scipy(test=10, cpu=2000, cuda=50_000)
def correlation(make: Inputs, n: int) -> Call:
    return call("scipy.stats:pearsonr", make.uniform(n, 1000), make.uniform(n, 1000), axis=1)


@scipy(test=10, cpu=1000, cuda=50_000)
def cumulative_simpson(make: Inputs, n: int) -> Call:
    return call("scipy.integrate:cumulative_simpson", make.uniform(n, 1001), x=make.uniform(1001, low=0.5).cumsum())


def _learner(make: Inputs, name: str, /, *arguments: object, **keywords: object) -> Call:
    call("sklearn:set_config", array_api_dispatch=make.xp is not np)()
    return call(f"sklearn.{name}", *arguments, **keywords)


@sklearn(test=300, cpu=10_000, cuda=1_000_000)
def gaussian_mixture(make: Inputs, n: int) -> Call:
    options = {"covariance_type": "diag", "init_params": "random_from_data", "tol": 1e-2, "random_state": 0}
    model = call("sklearn.mixture:GaussianMixture", 8, **options)()
    return _learner(make, "mixture:GaussianMixture.fit", model, make.uniform(n, 16))


@sklearn(test=300, cpu=50_000, cuda=1_000_000)
def naive_bayes(make: Inputs, n: int) -> Call:
    model = call("sklearn.naive_bayes:GaussianNB")().fit(make.rng.random((1000, 32)), np.arange(1000) % 10)
    vars(model).update({name: make.array(part) for name, part in vars(model).items() if np.ndim(part)})
    return _learner(make, "naive_bayes:GaussianNB.predict_proba", model, make.uniform(n, 32))


@sklearn(test=300, cpu=100_000, cuda=2_000_000)
def standard_scaler(make: Inputs, n: int) -> Call:
    model = call("sklearn.preprocessing:StandardScaler")()
    return _learner(make, "preprocessing:StandardScaler.fit_transform", model, make.uniform(n, 32))


@sklearn(test=3000, cpu=2_000_000, cuda=50_000_000, is_formula=True)
def tweedie_deviance(make: Inputs, n: int) -> Call:
    return _learner(make, "metrics:mean_tweedie_deviance", make.uniform(n), make.uniform(n, low=0.1), power=1.5)
