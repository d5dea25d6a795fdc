import dataclasses
import json
import warnings

import numpy as np
import pytest

import cuops
from cuops.autotune import cache, files
from tests.autotune.entries import KEY, X, document, plan, write

RULE_WIDTH = 16


def sized(bucket):
    return f"{KEY.rpartition('/')[0]}/{bucket}"


def chosen():
    return plan().source, plan().config["line_width"]


def test_look_up_order(tuning_folders):
    user, shipped = tuning_folders
    write(shipped / "foreign.json", document({KEY: 1}, name="another", architecture="another"))
    assert chosen() == ("rule", RULE_WIDTH)
    write(shipped / "related.json", document({KEY: 8}, name="another"))
    assert chosen() == ("nearest", 8)
    write(shipped / "own.json", document({sized(12): 1, sized(23): 16, "map/heavy/4,4>4/contiguous/20": 1}))
    assert chosen() == ("nearest", 16)
    write(user / "own.json", document({sized(21): 128}))
    assert chosen() == ("nearest", 128)
    write(shipped / "own.json", document({KEY: 64}))
    assert chosen() == ("shipped", 64)
    write(user / "own.json", document({KEY: 128}))
    assert chosen() == ("user", 128)
    assert f"{KEY} in {user / 'own.json'}" in str(plan())
    assert set(cuops.add(X, X)) == {2}


def test_a_shipped_file_for_other_simd_instructions_lends_only_its_clear_wins(tuning_folders):
    machine = cuops.backends.get_backend("cpu").device.architecture.partition("-")[0]
    contents = document({KEY: 128}, architecture=f"{machine}-other")
    write(tuning_folders[1] / "same name.json", contents)
    assert chosen() == ("nearest", 128)
    contents["entries"][KEY]["seconds"] = 1.9e-5
    write(tuning_folders[1] / "same name.json", contents)
    assert chosen() == ("rule", RULE_WIDTH)


def test_an_entry_serves_only_sizes_near_its_own(tuning_folders):
    write(tuning_folders[0] / "own.json", document({sized(16): 16, sized(24): 64, sized(28): 128}))
    assert chosen() == ("rule", RULE_WIDTH)
    huge = np.lib.stride_tricks.as_strided(X, (1 << 33,))
    assert cuops.explain(cuops.add, huge, huge).config["line_width"] == 128


def test_an_entry_where_the_rule_won_means_the_rule(tuning_folders):
    contents = document({KEY: 8, sized(21): 64})
    contents["entries"][KEY]["seconds"] = contents["entries"][KEY]["default_seconds"]
    path = write(tuning_folders[0] / "own.json", contents)
    assert (chosen(), plan().origin) == (("user", RULE_WIDTH), f"{KEY} in {path}")


def test_a_knob_that_an_entry_lacks_is_the_rules(tuning_folders):
    contents = document({KEY: 128})
    contents["entries"][KEY]["config"] = {"unroll": 2}
    write(tuning_folders[0] / "own.json", contents)
    assert plan().config == {"block_size": 1, "line_width": RULE_WIDTH, "unroll": 2}


def test_an_entry_serves_other_shapes_and_ops_of_its_class(tuning_folders):
    write(tuning_folders[0] / "own.json", document({KEY: 128}))
    x = X[:90_000].reshape(300, 300).view("i4")
    assert cuops.explain(cuops.maximum, x, x).source == "user"
    assert cuops.explain(cuops.power, x, x).source == cuops.explain(cuops.add, x, x[0]).source == "rule"


@pytest.mark.parametrize(
    "change", [{"line_width": 7}, {"line_width": -8}, {"line_width": 10**30}, {"block_size": 256}, {"*/ #error": 1}]
)
def test_an_entry_that_is_not_legal_is_skipped(tuning_folders, change):
    contents = document({KEY: 128, sized(23): 16})
    contents["entries"][KEY]["config"] |= change
    write(tuning_folders[0] / "own.json", contents)
    assert chosen() == ("nearest", 16)


def test_an_entry_whose_kernel_does_not_build_is_passed_over(tuning_folders, monkeypatch):
    class FailsWhenWide(cuops.kernels.ContiguousMapKernel):
        def launches(self, config, device):
            (launch,) = super().launches(config, device)
            return [dataclasses.replace(launch, source="#error too wide\n") if config["line_width"] == 64 else launch]

    monkeypatch.setattr(cache, "_refused", set())
    write(tuning_folders[0] / "related.json", document({KEY: 64, sized(23): 128}, name="another"))
    op = cuops.ops.AddFwdOp(X.shape, X.shape, "f4", kernel_map={"contiguous": FailsWhenWide})
    with pytest.warns(cuops.TuningWarning, match=r"(?s)related\.json is passed over.*too wide"):
        assert set(op(X, X)) == {2}
    assert cuops.explain(op, X, X).config["line_width"] == 128


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tuning_folders, encoding):
    text = json.dumps(document({KEY: 128}), indent=2).replace("\n", "\r\n")
    write(tuning_folders[0] / "own.json", text.encode(encoding))
    assert chosen() == ("user", 128)


def with_width(value):
    return lambda: document({KEY: value})


BAD_FILES = {
    "truncated": (lambda: json.dumps(document({KEY: 128})).encode()[:-20], "cut short"),
    "empty": (lambda: b"", "not valid JSON"),
    "binary": (lambda: b"\x80\x81\x82\x83", "cannot be used"),
    "deep": (lambda: b"[" * 200_000, "cannot be used"),
    "oversized": (lambda: json.dumps(document({KEY: 128})).encode() + b" " * (8 << 20), "larger than 8 MiB"),
    "newer": (lambda: document({KEY: 128}) | {"version": 2}, "a newer cuops wrote it"),
    "another format": (lambda: [1, 2], 'lacks "format"'),
    "entries in a list": (lambda: document({}) | {"entries": []}, '"entries" must be an object'),
    "source text": (with_width("8>; #error"), '"line_width" must be an integer'),
    "a float": (with_width(8.5), '"line_width" must be an integer'),
    "a bool": (with_width(True), '"line_width" must be an integer'),
    "a bad key": (lambda: document({"add": 8}), "the key is not"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_warns_once_and_is_left_alone(tuning_folders, fault):
    make, cause = BAD_FILES[fault]
    device = plan().device
    path = write(cache.user_file(device), make())
    before = path.read_bytes()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert set(cuops.add(X, X)) == {2}
            assert chosen() == ("rule", RULE_WIDTH)
            cuops.ops.forget_plans()
    (warning,) = caught
    assert warning.category is cuops.TuningWarning
    assert str(path) in str(warning.message)
    assert cause in str(warning.message)
    with pytest.raises(files.TuningFileError, match=cause):
        files.merge(path, device, {})
    assert path.read_bytes() == before


def test_a_result_that_cannot_be_saved_lasts_for_the_process(tuning_folders):
    tuning_folders[0].write_text("a file where the folder should be")
    assert chosen() == ("rule", RULE_WIDTH)
    found = plan()
    entry = files.Entry({**found.config, "line_width": 64}, 1e-5, 2e-5, {})
    with pytest.warns(cuops.TuningWarning, match="cannot be written"):
        cache.save(found.device, found.kernel.tuning_key(found.device), entry)
    assert chosen() == ("user", 64)


def test_an_ordinary_call_writes_no_tuning_file(tuning_folders):
    assert set(cuops.add(X, X)) == {2}
    assert not any(folder.exists() for folder in tuning_folders)


def test_processors_of_one_name_keep_their_results_apart(tuning_folders):
    device = cuops.backends.get_backend("cpu").device
    older = write(cache.user_file(device), document({KEY: 8}, architecture="x86_64-sse2"))
    ((key, entry),), before = files.read(older).entries.items(), older.read_bytes()
    assert (chosen(), cache.saved_entry(device, key)) == (("user", 8), None)
    cache.save(device, key, dataclasses.replace(entry, config={**entry.config, "line_width": 32}))
    cuops.ops.forget_plans()
    assert (chosen(), older.read_bytes()) == (("user", 32), before)
