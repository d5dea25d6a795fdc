"""Recall of a model on a fixed split: ``python examples/recall.py FOLDER ALS alpha=40 regularization=100``.

FOLDER holds train.tsv.gz and test.tsv.gz, whose lines are a user and an item, numbered from 0.
"""

import argparse
import json
import time
from pathlib import Path

from cuops import recsys
from cuops.backends import get_backend
from cuops.bench.datasets import read_split


def setting(text):
    name, _, value = text.partition("=")
    return name, value if value.isalpha() and value not in ("true", "false") else json.loads(value)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("model", choices=("ALS", "BPR", "LightGCN"))
parser.add_argument("settings", nargs="*", type=setting, metavar="NAME=VALUE")
args = parser.parse_args()

device = get_backend().device
train, test = read_split(args.folder)
start = time.perf_counter()
model = getattr(recsys, args.model)(**dict(args.settings)).fit(train.to(device.kind))
print(f"{model} took {time.perf_counter() - start:.1f} s on {device.name}")
print(", ".join(f"{name}@20 {value:.4f}" for name, value in recsys.evaluate(model, train, test).items()))
