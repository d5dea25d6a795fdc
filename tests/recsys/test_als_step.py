import numpy as np
import pytest
import scipy.sparse

from cuops import explain
from cuops.kernels.als import piece_length
from cuops.recsys import ALSStepOp, Interactions, als_step
from tests.closeness import cases, slow
from tests.kernels.forcing import sampled_configs
from tests.recsys.matrices import als_systems, assert_near, factors, on, ratings, zipf


def conjugate_gradients(matrix, right, x, steps):
    residual = direction = right - matrix @ x
    for _ in range(min(steps, len(x))):
        step = residual @ residual / (direction @ matrix @ direction)
        x, later = x + step * direction, residual - step * matrix @ direction
        residual, direction = later, later + later @ later / (residual @ residual) * direction
    return x


def check_both_solvers(device, dense, count, dtype, slack=4, start_size=1):
    items, start, matrix = (
        factors(dense.shape[1], count, dtype),
        factors(len(dense), count, dtype, 1) * start_size,
        on(device, dense),
    )
    systems, options = list(als_systems(dense, items, 2.0, 3.0)), {"regularization": 2.0, "alpha": 3.0}
    exact = device.call(als_step, matrix, items, solver="cholesky", **options)
    assert_near(exact, [np.linalg.solve(*system) for system in systems], dtype, slack)
    stepped = [
        conjugate_gradients(*system, x, 3) * row.any() for system, x, row in zip(systems, start, dense, strict=True)
    ]
    on_device = device.array(start)
    assert_near(device.host(als_step(matrix, device.array(items), on_device, **options)), stepped, dtype, slack)
    assert np.array_equal(device.host(on_device), start)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("count", "dtype"), cases([(64, "f4"), (33, "f8")], [(1, "f4"), (100, "f4"), (256, "f4"), (260, "f8")])
)
def test_against_dense_systems(device, count, dtype):
    check_both_solvers(device, ratings(24 if count <= 64 else 4), count, dtype)


@pytest.mark.sanitize
@pytest.mark.slow
def test_rows_on_both_sides_of_each_split(device):
    dense = 1.0 * (np.arange(9000) < np.array([1024, 1025, 0, 4096, 4097, 9000, 5])[:, None])
    check_both_solvers(device, dense, 8, "f8")


@slow
def test_a_zipf_matrix_with_a_giant_row(device):
    dense = zipf(5, 10_000 if device.name == "simulator" else 1_000_000).toarray()
    # Errors are judged by the solution's size, and a start 300 times as large would bring its own roundings.
    check_both_solvers(device, dense, 8, "f4", start_size=0.005)


@slow
@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_the_most_factors(device, solver):
    # The simulator takes seconds for each row. Several rows whose matrices are off chip are checked with 260 factors.
    dense, items = np.eye(1 if device.name == "simulator" else 3, 3), factors(3, 1024)
    systems = list(als_systems(dense, items, 0.5, 40))
    actual = device.call(als_step, on(device, dense), items, regularization=0.5, solver=solver)
    # A direct solve multiplies a rounding by the condition number. Conjugate gradients stay in the span of the three
    # items, so three steps reach the solution; each step after the first multiplies by the condition number there.
    spectra = [np.linalg.eigvalsh(matrix)[-3 if solver == "cg" else 0 :] for matrix, _ in systems]
    condition = max(spectrum[-1] / spectrum[0] for spectrum in spectra)
    roundings = 4 * condition ** (2 if solver == "cg" else 1)
    assert_near(actual, [np.linalg.solve(*system) for system in systems], "f4", roundings / 50)


def test_too_many_factors_are_refused():
    with pytest.raises(ValueError, match="als_step: item_factors has 1025 factors, and there must be from 1 to 1024"):
        als_step(scipy.sparse.eye(3), np.ones((3, 1025), "f4"), regularization=1)


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_small_systems_solved_by_hand(device, solver):
    # A stored zero is no entry, and two entries of 1 are one of 2.
    values, columns, starts = [1, 1, -1, 1, 0, 1, 1], [0, 0, 1, 0, 1, 0, 0], [0, 1, 3, 5, 7, 7]
    matrix = on(device, scipy.sparse.csr_matrix((values, np.array(columns, "i8"), np.array(starts, "i8")), (5, 2)))
    actual = device.call(
        als_step, matrix, np.array([[1], [2]], "f4"), regularization=1, alpha=2, solver=solver, steps=50
    )
    assert_near(actual, [[3 / 8], [3 / 16], [3 / 8], [5 / 10], [0]], "f4")


def test_many_steps_reach_the_exact_solution_and_stay_there(device):
    dense, items = ratings(6), factors(40, 8, "f8")
    actual = device.call(als_step, on(device, dense), items, np.zeros((6, 8)), regularization=2.0, alpha=3.0, steps=60)
    assert_near(actual, [np.linalg.solve(*system) for system in als_systems(dense, items, 2.0, 3.0)], "f8", 10)


def test_a_singular_system_names_its_row(device):
    with pytest.raises(np.linalg.LinAlgError, match="als_step: the system of row 1 is singular"):
        device.call(als_step, on(device, ratings(3, 5)), factors(5, 8, "f8"), regularization=0, solver="cholesky")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"item_factors": np.ones((3, 2))}, ValueError, "item_factors has 3 rows, but the interactions have 40 items"),
        ({"user_factors": np.ones((24, 3))}, ValueError, "item_factors has 2 factors, but user_factors has 3"),
        ({"item_factors": np.ones((40, 2), "f2")}, TypeError, "must be of float32 or float64, not float16"),
        ({"item_factors": [[1]]}, TypeError, "item_factors must be a CuPy array"),
        ({"regularization": -1}, ValueError, "regularization must be finite and not negative"),
        ({"solver": "lu"}, ValueError, "solver must be 'cg' or 'cholesky', not 'lu'"),
        ({"steps": 10**9}, ValueError, "steps must be at most"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=f"als_step: .*{message}"):
        als_step(scipy.sparse.csr_array(ratings()), **{"item_factors": np.ones((40, 2)), "regularization": 1, **change})


@slow
@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_other_configs(device, solver):
    longest = piece_length(solver, 24) + 300
    dense, items = zipf(6, longest).toarray(), factors(longest, 24, "f8")
    matrix, options = on(device, dense), {"regularization": 2.0, "solver": solver}
    expected, kernel = (
        device.call(als_step, matrix, items, **options),
        explain(als_step, matrix, device.array(items), **options).kernel,
    )
    for config in sampled_configs(kernel, device, 5):
        forced = type("Forced", (type(kernel),), {"default_config": lambda self, device, config=config: config})
        assert_near(
            device.call(ALSStepOp(matrix, 24, "f8", kernel_map={solver: forced}, **options), items), expected, "f8", 10
        )


def test_the_bits_do_not_depend_on_the_address():
    interactions, items = Interactions(scipy.sparse.csr_matrix(ratings(30, 90))), factors(90, 8)
    expected = als_step(interactions, items, regularization=1)
    misaligned = np.frombuffer(b"\0" + items.tobytes(), items.dtype, offset=1).reshape(items.shape)
    np.testing.assert_array_equal(als_step(interactions, misaligned, regularization=1), expected)
