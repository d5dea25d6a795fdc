"""Tuning files written out by hand, so that the format is pinned by more than its own writer."""

import json

import numpy as np

import cuops

X = np.ones(100_000, "f4")
KEY = "map/light/4,4>4/contiguous/20"


def plan():
    return cuops.explain(cuops.add, X, X)


def document(entries, name=None, architecture=None):
    """`entries` maps keys to line widths."""
    device = cuops.backends.get_backend("cpu").device
    return {
        "format": "cuops-tuning",
        "version": 1,
        "device": {
            "name": name or device.name,
            "architecture": architecture or device.architecture,
            "kind": "cpu",
            "multiprocessors": 2,
        },
        "entries": {
            key: {
                "config": {"block_size": 1, "line_width": width, "unroll": 1},
                "seconds": 1e-5,
                "default_seconds": 2e-5,
                "software": {"cuops": "0.1.0"},
            }
            for key, width in entries.items()
        },
    }


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents, indent=2).encode())
    cuops.ops.forget_plans()
    return path
