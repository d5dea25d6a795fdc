import dataclasses
import datetime
import io
import json
import uuid
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from cuops.recsys import ALS, BPR, Interactions, LightGCN
from tests.recsys.test_models import MODELS, moved, two_tastes


@pytest.mark.parametrize("name", ["als", "bpr", "lightgcn"])
def test_a_loaded_model_recommends_as_the_saved_one_on_either_device(device, name, tmp_path):
    model = MODELS[name](seed=np.random.default_rng(5)).fit(moved(device, two_tastes()[0]))
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    loaded = type(model).load(tmp_path / "model", model.fitted.seen.device)
    assert dataclasses.asdict(loaded) == dataclasses.asdict(model)
    for ours, theirs in zip(loaded.recommend(model.user_ids, 25), model.recommend(model.user_ids, 25), strict=True):
        assert ours.tolist() == theirs.tolist()
    assert np.array_equal(type(model).load(tmp_path / "model").item_factors, device.host(model.item_factors))


@pytest.mark.parametrize(
    "ids",
    [
        ["é\0", "", "a b"],
        np.array([b"a", b"bc", b"d"]),
        np.array([1, 2**64 - 1, 3], "u8"),
        [1.5, 2.5, 10**30],
        [uuid.UUID(int=number) for number in range(3)],
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [Decimal(1), Decimal("0.1"), Decimal(3)],
        np.arange(3).astype("M8[D]"),
    ],
    ids=["strings", "bytes", "uint64", "numbers", "uuids", "date objects", "decimals", "dates"],
)
def test_ids_come_back_as_they_were(ids, tmp_path):
    model = MODELS["als"]().fit(Interactions.from_pairs(ids, ids))
    model.save(tmp_path / "model.npz")
    loaded = ALS.load(tmp_path / "model.npz")
    assert (loaded.item_ids.dtype, loaded.item_ids.tolist()) == (model.item_ids.dtype, model.item_ids.tolist())
    assert set(loaded.recommend(ids[:1], 2)[0][0]) == set(ids[1:])


def version_1(**changes):
    """Written out here, so that the format is pinned by more than its own writer."""
    settings = {
        "factors": 1,
        "regularization": 1.0,
        "iterations": 2,
        "seed": 0,
        "dtype": "float32",
        "alpha": 2.0,
        "solver": "cg",
    }
    header = {"format": "cuops-model", "version": 1, "model": "ALS", "settings": settings, "user_ids": ["al"]}
    arrays = {
        "user_factors": np.ones((1, 1), "f4"),
        "item_factors": np.array([[1], [3], [2]], "f4"),
        "seen_starts": np.array([0, 1]),
        "seen_items": np.array([1], "i4"),
        "item_ids": np.array([10, 20, 30]),
    }
    for name, value in changes.items():
        (header if name in (*header, "weighting") else arrays)[name] = value
    file = io.BytesIO()
    np.savez(
        file,
        header=np.frombuffer(json.dumps(header).encode(), "u1"),
        **{n: a for n, a in arrays.items() if a is not None},
    )
    return file.getvalue()


def test_version_1_opens(tmp_path):
    (tmp_path / "model").write_bytes(version_1())
    assert ALS.load(tmp_path / "model").recommend(["al"], 3)[0].tolist() == [[30, 10, -1]]


@pytest.mark.parametrize("kind", [ALS, BPR, LightGCN])
def test_a_file_from_the_first_release_recommends_as_it_did(kind):
    """Version 0.1.0 wrote these files, from random pairs."""
    folder = Path(__file__).with_name("version_1")
    ids, scores = json.loads((folder / "recommended.json").read_text())[kind.__name__]
    kind.load(folder / f"{kind.__name__}.npz").save(again := io.BytesIO())
    for model in (kind.load(folder / f"{kind.__name__}.npz"), kind.load(again)):
        found = model.recommend(model.user_ids, 3)
        assert found[0].tolist() == ids
        np.testing.assert_allclose(found[1], scores, rtol=1e-5)
        if kind is ALS:
            with pytest.raises(ValueError, match="version 1 file, which holds none"):
                model.explain("user 0", 10, 3)
            with pytest.raises(ValueError, match="version 1 file, which holds none"):
                model.partial_fit(Interactions.from_pairs(["user 0"], [10]))


@pytest.mark.parametrize("kind", [ALS, BPR, LightGCN])
def test_a_file_of_version_2_opens_whole(kind):
    """Version 0.2.0 wrote these files and their answers, from random counts with BM25 weights."""
    folder = Path(__file__).with_name("version_2")
    path, answers = folder / f"{kind.__name__}.npz", json.loads((folder / "answers.json").read_text())[kind.__name__]
    kind.load(path).save(again := io.BytesIO())
    for model in (kind.load(path), kind.load(again)):
        found = {"recommend": model.recommend(model.user_ids, 3), "recommend_for": model.recommend_for({10: 2.5}, 3)}
        if kind is ALS:
            found["explain"] = model.explain("user 0", 10, 3)
            found["partial_fit"] = model.partial_fit(Interactions.from_pairs(["user 0"], [11])).recommend("user 0", 3)
        assert found.keys() == answers.keys()
        for name, (ids, scores) in answers.items():
            assert found[name][0].tolist() == ids
            np.testing.assert_allclose(found[name][1], scores, rtol=1e-4)


def test_what_was_fitted_is_saved_with_its_values(tmp_path):
    data = Interactions.from_pairs([1, 1, 2], [1, 2, 2], [0.1, 3, -2])
    model = MODELS["als"]().fit(data)
    model.factors, model.alpha = 3, "many"
    with (tmp_path / "model").open("wb") as file:
        model.save(file)
    loaded = ALS.load(tmp_path / "model")
    assert (loaded.factors, loaded.alpha, loaded.fitted.seen.tocsr().data.tolist()) == (8, 3, [0.1, 3, -2])
    with (tmp_path / "model").open() as file, pytest.raises(TypeError, match="binary mode"):
        ALS.load(file)


def test_a_file_that_would_inflate_beyond_reason_is_refused():
    file = io.BytesIO(version_1())
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("more.npy", bytes(100 << 20))
    with pytest.raises(ValueError, match="would inflate to"):
        ALS.load(file)


def weighted_file(scheme, columns):
    weighting = {"scheme": scheme, "scale": 2.0, "users": 1, "mean_total": 5.0, "is_transposed": False}
    return version_1(version=3, weighting=weighting, seen_values=np.ones(1), column_statistics=np.ones(columns))


def test_version_3_opens():
    model = ALS.load(io.BytesIO(weighted_file("linear", 3)))
    # A count of 6 weighs 3, and so has a confidence of 7: the factor is 7 / (1 + 9 + 4 + 6 + 1).
    assert model.recommend_for({10: 6}, 1)[1] == pytest.approx(3 * 7 / 21)


FAULTS = {
    "empty": (b"", "not an .npz file"),
    "cut short": (version_1()[:-30], "cut short"),
    "a flipped bit": (
        version_1().replace(np.float32(3).tobytes(), np.float32(4).tobytes()),
        "item_factors.npy is damaged",
    ),
    "newer": (version_1(version=4), "a newer cuops wrote it"),
    "another format": (version_1(format="other"), "not a cuops model"),
    "another model": (version_1(model="BPR"), "holds a BPR model"),
    "a missing array": (version_1(seen_items=None), "lacks 'seen_items'"),
    "a pickle": (version_1(item_ids=np.array([1, None, 2])), "allow_pickle"),
    "an item out of range": (version_1(seen_items=np.array([3])), "indices"),
    "too few ids": (version_1(item_ids=np.array([10])), "ids do not match"),
    "other factors": (version_1(user_factors=np.ones((1, 2), "f4")), "do not match"),
    "an unknown scheme": (weighted_file("cubic", 3), "weighting is not valid"),
    "too few statistics": (weighted_file("log", 2), "weighting is not valid"),
    "bad settings": (version_1(settings={"factors": "many"}), "factors must be an integer"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named(tmp_path, fault):
    (tmp_path / "model").write_bytes(FAULTS[fault][0])
    with pytest.raises(ValueError, match=f"the model file {tmp_path}/model cannot be used: .*{FAULTS[fault][1]}"):
        ALS.load(tmp_path / "model")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    with pytest.warns(UserWarning, match="user_ids of Fraction cannot be saved without pickle"):
        model = MODELS["als"]().fit(Interactions.from_pairs([Fraction(1, 2), Fraction(1, 3)], [1, 2]))
    with pytest.raises(TypeError, match="user_ids of Fraction cannot be saved without pickle"):
        model.save(tmp_path / "model")
    model = MODELS["als"]().fit(two_tastes()[0])
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/model'"):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
