import dataclasses
import datetime
import io
import json

import numpy as np
import pytest

from cuops.recsys import ALS, Interactions, saved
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
        np.arange(3).astype("M8[D]"),
    ],
    ids=["strings", "bytes", "uint64", "numbers", "dates"],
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
        (header if name in header else arrays)[name] = value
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


FAULTS = {
    "empty": (b"", "not an .npz file"),
    "cut short": (version_1()[:-30], "cut short"),
    "a flipped bit": (
        version_1().replace(np.float32(3).tobytes(), np.float32(4).tobytes()),
        "item_factors.npy is damaged",
    ),
    "newer": (version_1(version=2), "a newer cuops wrote it"),
    "another format": (version_1(format="other"), "not a cuops model"),
    "another model": (version_1(model="BPR"), "holds a BPR model"),
    "a missing array": (version_1(seen_items=None), "lacks 'seen_items'"),
    "a pickle": (version_1(item_ids=np.array([1, None, 2])), "allow_pickle"),
    "an item out of range": (version_1(seen_items=np.array([3])), "indices"),
    "too few ids": (version_1(item_ids=np.array([10])), "ids do not match"),
    "other factors": (version_1(user_factors=np.ones((1, 2), "f4")), "do not match"),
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
    days = [datetime.date(2020, 1, day) for day in (1, 2)]
    with pytest.raises(TypeError, match="user_ids of date cannot be saved without pickle"):
        MODELS["als"]().fit(Interactions.from_pairs(days, [1, 2])).save(tmp_path / "model")
    model = MODELS["als"]().fit(two_tastes()[0])
    monkeypatch.setattr(saved.os, "fsync", full_disk)
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/model'"):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
