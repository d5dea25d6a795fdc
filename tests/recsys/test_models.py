import os
import pty
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from cuops.bench import datasets
from cuops.recsys import ALS, BPR, Interactions, LightGCN, evaluate
from cuops.recsys.sampling import Triples
from cuops.tracing import fused
from tests.closeness import slow, wide
from tests.processes import ROOT, finish, start
from tests.recsys.matrices import assert_near, on, ratings

MODELS = {
    "als": lambda **more: ALS(factors=8, regularization=1, alpha=3, iterations=4, **more),
    "bpr": lambda **more: BPR(factors=8, learning_rate=0.3, iterations=6, **more),
    "racing bpr": lambda **more: BPR(factors=8, learning_rate=0.3, iterations=6, deterministic=False, **more),
    "lightgcn": lambda **more: LightGCN(factors=8, learning_rate=0.05, iterations=3, batch_size=200, layers=2, **more),
}


def two_tastes():
    """Even users have most of the even items, and odd users of the odd ones."""
    users, items = np.nonzero(
        (np.add.outer(range(40), range(30)) % 2 == 0) & (np.random.default_rng(0).random((40, 30)) < 0.8)
    )
    return Interactions.from_pairs([f"user {user:02}" for user in users], items * 10).split(0.25, seed=0)


def moved(device, interactions):
    return interactions.to("cpu" if device.name == "cpu" else "cuda")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_learns_and_a_seed_fixes_it(device, name):
    (train, test), losses = two_tastes(), []
    model = MODELS[name]()
    assert model.fit(moved(device, train), callback=lambda epoch, loss: losses.append((epoch, loss))) is model
    assert [epoch for epoch, _ in losses] == list(range(1, model.iterations + 1))
    assert losses[-1][1] < 0.8 * losses[0][1]
    assert evaluate(model, train, test, k=8)["recall"] > 0.9
    if name != "racing bpr":
        again, other = (device.host(MODELS[name](seed=seed).fit(moved(device, train)).item_factors) for seed in (0, 1))
        assert again.tobytes() == device.host(model.item_factors).tobytes() != other.tobytes()


@pytest.mark.parametrize("name", [*MODELS, "cholesky"])
@pytest.mark.slow
def test_an_epoch_waits_for_the_device_once(simulator, name):
    counts, model = [], MODELS["als"](solver="cholesky") if name == "cholesky" else MODELS[name]()
    model.iterations = 3
    model.fit(two_tastes()[0].to("cuda"), callback=lambda *_: counts.append(simulator.synchronizations))
    assert np.diff(counts).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["als", "lightgcn"])
def test_nothing_is_traced_again_after_the_first_epoch(name, monkeypatch):
    monkeypatch.setattr(fused, "TracedCall", traces := mock.Mock(wraps=fused.TracedCall))
    counts = []
    MODELS[name]().fit(two_tastes()[0], callback=lambda *_: counts.append(traces.call_count))
    assert counts[0] == counts[-1]


def test_the_loss_of_als_is_that_of_all_pairs(device):
    dense, losses = ratings(), []
    model = MODELS["als"]().fit(on(device, dense), callback=lambda _, loss: losses.append(loss))
    users, items, confidence = (
        wide(device.host(model.user_factors)),
        wide(device.host(model.item_factors)),
        1 + 3 * np.abs(dense),
    )
    exact = (confidence * ((dense > 0) - users @ items.T) ** 2).sum() + (users**2).sum() + (items**2).sum()
    assert losses[-1] == pytest.approx(exact / confidence.sum(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "batch"), [(3, 7), (1, None)])
def test_lightgcn_equals_adam_on_autograd(layers, batch):
    """A small batch leaves most rows out of the last layer, and its last one is shorter."""
    torch = pytest.importorskip("torch")
    dense, rng = ratings(), np.random.default_rng(0)
    train = Interactions(scipy.sparse.csr_array(dense))
    settings = {"layers": layers, "batch_size": batch, "iterations": 2, "dtype": "f8"}
    model = LightGCN(factors=8, learning_rate=0.01, regularization=0.5, **settings).fit(train)
    table = torch.tensor(np.vstack([rng.normal(0, 0.1, (count, 8)) for count in dense.shape]), requires_grad=True)
    edges = np.block([[np.zeros((24, 24)), dense != 0], [dense.T != 0, np.zeros((40, 40))]])
    operator = edges / np.sqrt(np.maximum(np.outer(edges.sum(0), edges.sum(0)), 1))
    mean = torch.tensor(np.mean([np.linalg.matrix_power(operator, power) for power in range(layers + 1)], axis=0))
    adam, triples = torch.optim.Adam([table], 0.01), Triples(train, 0, "uniform", by_user=True)
    for count in 2 * np.diff([*range(0, triples.pairs, batch or triples.pairs), triples.pairs]).tolist():
        rows = torch.tensor(triples.gradients(count, (model.user_factors, model.item_factors))[2]).view(3, -1)
        u, p, n = (mean @ table)[rows]
        adam.zero_grad()
        (
            torch.nn.functional.softplus((u * (n - p)).sum(1)).mean() + 0.25 * table[rows].square().sum() / len(u)
        ).backward()
        adam.step()
    assert_near(np.vstack([model.user_factors, model.item_factors]), (mean @ table).detach().numpy(), "f8", 1000)


@pytest.mark.parametrize("layers", range(3))
def test_lightgcn_leaves_the_factors_of_earlier_epochs_alone(device, layers):
    train, kept = moved(device, two_tastes()[0]), []
    model = LightGCN(factors=8, learning_rate=0.05, iterations=2, batch_size=200, layers=layers)
    model.fit(train, callback=lambda *_: kept.append((model.item_factors, device.host(model.item_factors).copy())))
    (first, as_it_was), (_, second) = kept
    assert device.host(first).tobytes() == as_it_was.tobytes() != second.tobytes()


def test_more_factors_than_users_still_reconstruct(device):
    model = ALS(factors=15, regularization=0.01, alpha=0).fit(on(device, np.eye(10)))
    assert np.abs(device.host(model.user_factors) @ device.host(model.item_factors).T - np.eye(10)).max() < 0.02


@pytest.mark.parametrize("name", ["bpr", "lightgcn"])
def test_divergence_stops_at_its_epoch_and_leaves_the_model_as_it_was(device, name):
    train, epochs = moved(device, two_tastes()[0]), []
    model = MODELS[name]().fit(train)
    before, model.learning_rate = model.user_factors, 1000
    with pytest.raises(FloatingPointError, match=r"diverged at epoch 1, .* learning_rate = 1000 is probably too high"):
        model.fit(train, callback=lambda epoch, loss: epochs.append(epoch))
    assert (epochs, model.user_factors is before) == ([], True)


def test_a_singular_fit_names_the_id():
    with pytest.raises(np.linalg.LinAlgError, match=r"among the users: the system of row 0 \(id 'a'\) is singular"):
        ALS(factors=8, regularization=0, solver="cholesky").fit(Interactions.from_pairs(["a", "b"], [1, 2]))


def with_factors(train, users, items):
    model = ALS(factors=items.shape[1], regularization=1, alpha=2, iterations=1).fit(train)
    model.user_factors[:], model.item_factors[:] = users, items
    return model


def test_original_ids_in_and_out():
    train = Interactions.from_pairs(["bo", "al", "al", "al"], ["x", "y", "z", "w"])
    model = with_factors(train, np.ones((2, 1)), np.array([[1], [4], [3], [2]]))
    ids, scores = model.recommend(["bo", "al"], 3)
    assert (ids.tolist(), scores.tolist()) == ([["y", "z", "w"], ["x", None, None]], [[3, 2, 1], [4, -np.inf, -np.inf]])
    assert model.recommend("al", 2, exclude_seen=False)[0].tolist() == ["x", "y"]
    for unknown in ("cy", 0):
        with pytest.raises(KeyError, match=f"the user {unknown!r} is not known"):
            model.recommend([unknown], 1)
    numbers = with_factors(Interactions.from_pairs([7, 9], np.array([50, 60], "u1")), np.ones((2, 1)), np.ones((2, 1)))
    assert numbers.recommend(np.array([9]), 2)[0].tolist() == [[50, -1]]


def test_numbers_out_of_range_and_users_with_nothing(device):
    model = MODELS["als"]().fit(on(device, ratings()))
    ids, scores = model.recommend(device.array([0]), 3)
    assert (device.host(ids).tolist(), device.host(scores).any()) == ([[0, 1, 2]], False)
    with pytest.raises(IndexError, match="user -1 is out of range for 24 users"):
        model.recommend([-1], 3)


def test_similar_items(device):
    model = MODELS["als"]().fit(on(device, ratings()))
    items = wide(device.host(model.item_factors))
    unit = items / np.maximum(np.linalg.norm(items, axis=1, keepdims=True), 1e-30)
    cosines = np.where(np.eye(40), -np.inf, unit @ unit.T)[[5, 0]]
    ids, scores = map(device.host, model.similar_items([5, 0], 4))
    assert ids.tolist() == np.argsort(-cosines, kind="stable")[:, :4].tolist()
    assert_near(scores, np.take_along_axis(cosines, ids, 1), "f4")


def test_fold_in_aligns_by_id_and_honours_alpha():
    model = with_factors(Interactions.from_pairs([1, 2], ["b", "c"]), np.ones((2, 1)), np.array([[2], [1]]))
    assert_near(model.fold_in(Interactions.from_pairs([5], ["c"])), [[0.375]], "f4")
    assert_near(model.fold_in(scipy.sparse.csr_array([[0, 1], [0, 0]])), [[0.375], [0]], "f4")
    assert model.user_factors.tolist() == [[1], [1]]
    with pytest.raises(KeyError, match="the item 'a' is not known"):
        model.fold_in(Interactions.from_pairs([5], ["a"]))


def test_bpr_folds_in_too():
    model = BPR(factors=2, learning_rate=0.1, iterations=60).fit(two_tastes()[0])
    scores = model.fold_in(Interactions.from_pairs([0, 0, 0], [0, 20, 40])) @ model.item_factors.T
    assert scores[0, ::2].min() > scores[0, 1::2].max()


def test_metrics_by_hand_and_aligned_by_id():
    train = Interactions.from_pairs(list("aabbccc"), [0, 1, 2, 3, 4, 5, 6])
    model = with_factors(train, np.ones((3, 1)), np.arange(7, 0, -1)[:, None])
    # "a" is shown 2, 3 and 4, and "c" 0, 1 and 2. A dislike is no test item, so "b" does not count.
    test = Interactions.from_pairs(list("aaaacb"), [2, 4, 5, 6, 1, 0], [1, 1, 1, 1, 1, -1])
    third = 1 / np.log2(3)
    assert evaluate(model, train, test, k=3) == pytest.approx(
        {
            "recall": (2 / 4 + 1) / 2,
            "ndcg": (1.5 / (1.5 + third) + third) / 2,
            "precision": 0.5,
            "map": ((1 + 2 / 3) / 3 + 1 / 2) / 2,
        }
    )
    assert evaluate(model, train, test, k=100)["precision"] == pytest.approx(5 / 200)
    with pytest.raises(ValueError, match=r"have shape \(2, 2\), but the model needs \(3, 7\)"):
        evaluate(model, train, scipy.sparse.eye(2))


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: ALS(factors=1025), ValueError, "ALS: factors must be from 1 to 1024, not 1025"),
        (lambda: ALS(solver="lu"), ValueError, "solver must be 'cg' or 'cholesky'"),
        (lambda: BPR(learning_rate="fast"), TypeError, "BPR: learning_rate must be a number"),
        (lambda: BPR(negatives="hard"), ValueError, "negatives must be 'uniform' or 'popularity'"),
        (lambda: LightGCN(batch_size=0), ValueError, "batch_size must be at least 1"),
        (lambda: LightGCN(dtype="f2"), ValueError, "dtype must be 'float32' or 'float64'"),
        (lambda: ALS().recommend([0], 1), RuntimeError, "has not been fitted"),
        (lambda: BPR().fit(-scipy.sparse.eye(2)), ValueError, "no positive value"),
    ],
)
def test_bad_settings(act, error, message):
    with pytest.raises(error, match=message):
        act()


@pytest.mark.slow
def test_the_bar_shows_on_a_terminal_only():
    code = "import cuops, scipy.sparse; cuops.recsys.ALS(factors=8, iterations=2).fit(scipy.sparse.eye(9))"
    assert finish(start("-c", code)) == ("", "")
    terminal, its_other_end = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, stderr=its_other_end, check=True, env={**os.environ, "TERM": "xterm"}
    )
    assert b"loss" in os.read(terminal, 1 << 16)


@pytest.mark.slow
def test_the_example_on_generated_data_and_on_a_spreadsheets_file(tmp_path):
    pytest.importorskip("pandas")
    assert finish(start("examples/movielens.py"))[0].count("Genre 0") == 10
    rows = "".join(f"{user};{movie};4,5\r\n" for user in range(9) for movie in range(user, user + 6))
    (tmp_path / "ratings.csv").write_text(f"User ID;MOVIEID;rating\r\n{rows};;\r\n", "utf-8-sig")
    (tmp_path / "movies.csv").write_text("movieId,title\n" + "".join(f'{n},"Film, no. {n}"\n' for n in range(14)))
    assert "Film, no." in finish(start("examples/movielens.py", tmp_path / "ratings.csv"))[0]
    assert "has no column userId" in finish(start("examples/movielens.py", tmp_path / "movies.csv"), 1)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "encoding", "expected"),
    [
        ("userId,movieId,rating\n1,10,4,\n2,20,5,\n", "utf-8", [["1", "10"], ["2", "20"]]),
        ("userId,movieId\n007,10\n7,NA\n", "utf-8", [["007", "10"], ["7", "NA"]]),
        ("userId,movieId\n1234567890123456789,1\n,\n", "utf-8", [["1234567890123456789", "1"]]),
        ("userId,movieId\nrené,1\nrenè,2\n", "cp1252", "save it as UTF-8"),
        ("userId,movieId\n1,10\n2,\n", "utf-8", "line 3: the movieId is ''"),
        ("userId,movieId\n1,10,4\n2,20,5\n", "utf-8", "more cells than"),
        ("userId,movieId\n1.23457E+18,10\n", "utf-8", "line 2: the userId is '1.23457E"),
    ],
)
def test_the_example_reads_ids_as_text(tmp_path, text, encoding, expected):
    pytest.importorskip("pandas")
    read = runpy.run_path(str(ROOT / "examples" / "movielens.py"))["read"]
    (path := tmp_path / "ratings.csv").write_text(text, encoding)
    if isinstance(expected, str):
        with pytest.raises(SystemExit, match=expected):
            read(path, "userId", "movieId")
    else:
        assert read(path, "userId", "movieId").to_numpy().tolist() == expected


@pytest.mark.slow
def test_the_example_from_a_log_to_a_service():
    pytest.importorskip("pandas")
    folder = datasets.find("ml-latest-small")
    lines = finish(start("examples/serving.py", *[folder / "ratings.csv"] if folder else []))[0].splitlines()
    metrics = dict(line.split() for line in lines[:8])
    assert 0.05 < float(metrics["recall@10"]) < float(metrics["recall@50"])
    assert [len(set(line.partition(": ")[2].split())) for line in lines[8:]] == [5, 5, 5]


@pytest.mark.parametrize("name", ["bpr", "lightgcn"])
def test_on_a_gpu_the_host_launches_nothing_for_a_batch_after_the_first(simulator, name, monkeypatch):
    train, issued, launch = two_tastes()[0], [0], type(simulator.current_stream()).submit

    def counted(stream, work):
        issued[-1] += sys._getframe(1).f_code.co_name != "launch"
        launch(stream, work)

    monkeypatch.setattr(type(simulator.current_stream()), "submit", counted)
    model = MODELS[name]().fit(train.to("cuda"), callback=lambda *_: issued.append(0))
    assert max(issued[1:]) <= 10 < issued[0]
    on_cpu = MODELS[name]().fit(train)
    np.testing.assert_allclose(model.to("cpu").item_factors, on_cpu.item_factors, atol=1e-3)


@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize(
    ("model", "least"),
    [
        pytest.param(ALS(), 0.234, id="als"),
        pytest.param(ALS(alpha=9, regularization=60, solver="cholesky"), 0.234, id="cholesky", marks=slow),
        pytest.param(BPR(), 0.16, id="bpr", marks=slow),
    ],
)
def test_recall_on_movielens(device, model, least):
    folder = datasets.find("ml-latest-small")
    if not folder:
        pytest.skip(f"{datasets.FOLDER_VARIABLE} names no folder with ml-latest-small")
    train, test = datasets.read_split(folder)
    assert evaluate(model.fit(moved(device, train)), train, test)["recall"] >= least
