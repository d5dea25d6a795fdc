import dataclasses
import json

import pytest

import cuops
from cuops.autotune import files
from cuops.bench import catalog
from cuops.bench.machine_code.nvrtc import TARGETS
from cuops.commands.tune import kernels_to_tune
from cuops.kernels import TuningKey
from tests.conftest import SHIPPED_TUNING
from tests.processes import finish, start

H100 = dataclasses.replace(TARGETS["sm_90"].device, name="NVIDIA H100 80GB HBM3")
ENTRY = files.Entry({"unroll": 2, "block_size": 256}, 1.5e-5, 2e-5, {"cuops": "0.1.0"})


def key(bucket):
    return TuningKey("map", "light", "4>4", "contiguous", bucket)


def test_the_file_is_sorted_with_one_entry_a_line(tmp_path):
    path = tmp_path / files.file_name(H100)
    for bucket in (27, 12):
        files.merge(path, H100, {key(bucket): ENTRY})
    entry = '{"config": {"block_size": 256, "unroll": 2}, "default_seconds": 2e-05, "seconds": 1.5e-05, '
    assert path.name == "nvidia-h100-80gb-hbm3.json"
    assert path.read_text().splitlines() == [
        "{",
        '  "device": {"architecture": "sm_90", "kind": "cuda", "multiprocessors": 132, '
        '"name": "NVIDIA H100 80GB HBM3"},',
        '  "entries": {',
        '    "map/light/4>4/contiguous/12": ' + entry + '"software": {"cuops": "0.1.0"}},',
        '    "map/light/4>4/contiguous/27": ' + entry + '"software": {"cuops": "0.1.0"}}',
        "  },",
        '  "format": "cuops-tuning",',
        '  "version": 1',
        "}",
    ]
    assert files.read(path).entries == {key(12): ENTRY, key(27): ENTRY}


def test_another_devices_file_is_refused(tmp_path):
    files.merge(tmp_path / "a.json", H100, {key(1): ENTRY})
    with pytest.raises(files.TuningFileError, match="belongs to 'NVIDIA H100 80GB HBM3', not to 'T4'"):
        files.merge(tmp_path / "a.json", TARGETS["sm_75"].device, {key(2): ENTRY})


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    files.merge(tmp_path / "a.json", H100, {key(1): ENTRY})
    monkeypatch.setattr(files.os, "fsync", full_disk)
    with pytest.raises(files.TuningFileError, match="No space left"):
        files.merge(tmp_path / "a.json", H100, {key(2): ENTRY})
    assert list(files.read(tmp_path / "a.json").entries) == [key(1)]


@pytest.mark.slow
def test_concurrent_writers_merge(tmp_path):
    code = """if True:
        import pathlib, sys
        from tests.autotune.test_files import ENTRY, H100, files, key
        for bucket in range(int(sys.argv[2]), 90, 3):
            files.merge(pathlib.Path(sys.argv[1]), H100, {key(bucket): ENTRY})
    """
    for process in [start("-c", code, tmp_path / "a.json", first) for first in range(3)]:
        finish(process)
    assert set(files.read(tmp_path / "a.json").entries) == set(map(key, range(90)))


# A CPU's cache decides the sizes that are tuned, and the host may have another.
CACHE_MIB = {"AMD EPYC": 32, "Intel(R) Xeon(R) Processor @ 2.60GHz": 48}


@pytest.mark.slow
def test_shipped_files_were_measured_on_real_devices():
    paths = sorted(SHIPPED_TUNING.glob("*.json"))
    assert any(path.name.startswith("cpu-") for path in paths)
    for path in paths:
        described = json.loads(path.read_text())["device"]
        device = dataclasses.replace(H100, **described)
        if device.kind == "cpu":
            host = cuops.backends.get_backend("cpu").device
            device = dataclasses.replace(host, **described, cache_bytes=CACHE_MIB[device.name] << 20)
        assert path == files.path_in(SHIPPED_TUNING, device)
        assert "simulator" not in device.name
        entries = files.read(path).entries
        entries = {key: entry for key, entry in entries.items() if key.family not in ("rate", "schedule")}
        assert all(entry.seconds <= entry.default_seconds for entry in entries.values())
        kernels = {k[:-1]: kernel for k, kernel in kernels_to_tune(catalog.select(), device).items()}
        for found, entry in entries.items():
            space = kernels[found[:-1]].config_space(device)
            assert entry.config.keys() == space.keys(), found
