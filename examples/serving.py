"""From a log to a service: ``python examples/serving.py [ratings.csv]``.

The file has the columns userId, movieId, rating and timestamp, and its ratings stand for counts, such as of plays.
With none, it makes up a log.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from movielens import generated, read

from cuops.recsys import ALS, Interactions, evaluate


def read_log(path):
    if path:
        log = read(path, "userId", "movieId", "rating", "timestamp")
        return log.assign(count=pd.to_numeric(log["rating"]), time=pd.to_numeric(log["timestamp"]))
    log, rng = generated()[0], np.random.default_rng(0)
    return log.assign(count=rng.geometric(0.02, len(log)), time=rng.integers(0, 10**6, len(log)))


def train_and_save(log, path):
    data = Interactions.from_pairs(log["userId"], log["movieId"], log["count"], times=log["time"]).weighted("bm25")
    train, test = data.split(0.2, by="last")
    model = ALS().fit(train)
    for name, value in evaluate(model, train, test, k=[10, 50]).items():
        print(f"{name} {value:.3f}")
    model.save(path)


def serve(path):
    model = ALS.load(path)
    user, in_stock, basket = model.user_ids[0], model.item_ids[::2], [*model.item_ids[:3], "a new film"]
    print(f"For user {user}, in stock:", *model.recommend(user, 5, items=in_stock)[0])
    print(f"For a new user who chose {', '.join(basket)}:", *model.recommend_for(basket, 5)[0])
    print("For an unknown user:", *model.recommend("a visitor", 5, unknown="popular")[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        train_and_save(read_log(parser.parse_args().log), Path(folder, "model.npz"))
        serve(Path(folder, "model.npz"))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        raise SystemExit(error) from None
