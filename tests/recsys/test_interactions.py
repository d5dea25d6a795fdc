import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import cuops
from cuops.recsys import Interactions
from tests.recsys.matrices import ratings


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array", "dia_matrix", "bsr_array"]
)
def test_any_format(kind):
    made = Interactions(getattr(scipy.sparse, kind)(ratings()))
    assert (made.shape, made.nnz, made.user_ids) == ((24, 40), np.count_nonzero(ratings()), None)
    assert np.array_equal(made.tocsr().toarray(), ratings())
    assert np.array_equal(made.T.tocsr().toarray(), ratings().T)


def test_duplicates_are_summed_zeros_dropped_and_the_callers_matrix_left_alone():
    values, columns = np.array([100, 0, 100, 3, -3], "i1"), np.array([2, 1, 2, 0, 0])
    matrix = scipy.sparse.csr_array((values.copy(), columns.copy(), np.array([0, 5])), (1, 3))
    made = Interactions(matrix)
    made.tocsr().data[:] = 7
    assert (made.nnz, made.tocsr().toarray().tolist()) == (1, [[0, 0, 200]])
    assert (matrix.data.tolist(), matrix.indices.tolist()) == (values.tolist(), columns.tolist())
    assert Interactions(scipy.sparse.csr_array([[0.1]])).tocsr()[0, 0] == 0.1


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Interactions(scipy.sparse.csr_array([[0, 1], [0, np.nan]])), ValueError, "row 1, column 1 is nan"),
        (lambda: Interactions(np.ones((2, 2))), TypeError, "must be a sparse one"),
        (lambda: Interactions(scipy.sparse.csr_array([[1j]])), TypeError, "real numbers"),
        (lambda: Interactions(scipy.sparse.coo_array((1, 2**31))), ValueError, "at most 2147483647"),
        (lambda: Interactions.from_pairs([1, 2], [1]), ValueError, "differ in shape"),
        (lambda: Interactions.from_pairs([1, 2], np.array([np.nan, 2])), ValueError, "items has no id at position 0"),
        (lambda: Interactions.from_pairs([1, "a"], [1, 2]), TypeError, "users holds ids of int and str"),
        (lambda: Interactions.from_pairs([1], [1], [np.inf]), ValueError, "position 0 is inf"),
        (lambda: Interactions.from_pairs([1], [1]).split(1.5, 0), ValueError, "test_fraction must be from 0 to 1"),
        (lambda: Interactions.from_pairs([1], [1]).to("gpu"), ValueError, "device must be 'cpu' or 'cuda'"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("dtype", [None, object, "string", "category"])
def test_from_the_columns_of_a_data_frame(dtype):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"user": pandas.Series(["zoe", "al", "zoe", "zoe"], dtype=dtype), "item": [30, 10, 10, 30]}
    )
    made = Interactions.from_pairs(frame["user"], frame["item"].astype("Int64"), frame["item"] / 10)
    assert (made.user_ids.tolist(), made.item_ids.tolist(), made.T.user_ids.tolist()) == (
        ["al", "zoe"],
        [10, 30],
        [10, 30],
    )
    assert made.tocsr().toarray().tolist() == [[1, 0], [1, 6]]


def test_split_holds_out_each_users_share_rounded_down():
    users = np.repeat(["a", "b", "c"], [100, 3, 7])
    whole = Interactions.from_pairs(users, np.arange(110) % 100, np.arange(1, 111))
    train, test = whole.split(0.29, seed=0)
    assert test.tocsr().getnnz(1).tolist() == [29, 0, 2]
    assert (train.tocsr() + test.tocsr() != whole.tocsr()).nnz == 0
    assert (train.shape, test.user_ids.tolist()) == (whole.shape, ["a", "b", "c"])
    assert [(whole.split(0.29, seed)[1].tocsr() != test.tocsr()).nnz == 0 for seed in (0, 1)] == [True, False]


@pytest.mark.only_on("simulator", "cuda")
def test_on_a_gpu(device, monkeypatch):
    if device.name == "simulator":
        # CuPy builds its sparse matrices with kernels of its own.
        def csr_matrix(host):
            return SimpleNamespace(data=device.array(host.data), get=host.copy)

        stand_in = SimpleNamespace(csr_matrix=csr_matrix, issparse=lambda matrix: isinstance(matrix, SimpleNamespace))
        monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", stand_in)
    there = Interactions(scipy.sparse.csr_matrix(ratings())).to("cuda")
    again = pickle.loads(pickle.dumps(Interactions(there.tocsr())))
    assert again.device == "cuda"
    assert np.array_equal(again.to("cpu").tocsr().toarray(), ratings())
    assert Interactions.from_pairs(device.array([5, 7]), device.array([1, 1])).device == "cuda"
    with pytest.raises(TypeError, match=r"als_step: the interactions are on GPU \d+ but item_factors is on the CPU"):
        cuops.recsys.als_step(there, np.ones((40, 2)), regularization=1)
