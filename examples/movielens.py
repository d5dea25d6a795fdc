"""From a ratings file to a user's top titles: ``python examples/movielens.py [ratings.csv [movies.csv]]``.

The files are MovieLens-style, with the columns userId and movieId, and movieId and title. With none, it makes up data.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from cuops.backends import get_backend
from cuops.recsys import ALS, Interactions, evaluate


def generated():
    """Each of 500 users mostly watches one of ten genres."""
    rng = np.random.default_rng(0)
    users = rng.integers(0, 500, 20_000)
    genres = np.where(rng.random(users.size) < 0.9, users % 10, rng.integers(0, 10, users.size))
    ratings = pd.DataFrame({"userId": users + 1, "movieId": 100 * genres + rng.integers(0, 100, users.size)})
    return ratings.drop_duplicates(), {movie: f"Genre {movie // 100}, part {movie % 100}" for movie in range(1000)}


def read(path, *columns):
    # Spreadsheets may save semicolons, a byte order mark or spaces after the commas.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline()
        file.seek(0)
        try:
            table = pd.read_csv(file, sep=max(",;\t", key=header.count), skipinitialspace=True)
        except ValueError as error:
            raise SystemExit(f"{path} is not a table that starts with its header: {error}") from None
    spellings = {column.lower(): column for column in columns}
    table = table.rename(columns=lambda name: spellings.get("".join(filter(str.isalnum, name.lower())), name))
    if missing := [column for column in columns if column not in table]:
        raise SystemExit(f"{path} has no column {missing[0]}; its first line names {', '.join(table.columns)}")
    return table[list(columns)].dropna(how="all").convert_dtypes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?", type=Path)
    parser.add_argument("movies", nargs="?", type=Path, help="default: movies.csv beside the ratings")
    args = parser.parse_args()
    if args.ratings:
        ratings, movies = read(args.ratings, "userId", "movieId"), args.movies or args.ratings.with_name("movies.csv")
        titles = dict(read(movies, "movieId", "title").to_numpy()) if args.movies or movies.exists() else {}
    else:
        ratings, titles = generated()

    data = Interactions.from_pairs(ratings["userId"], ratings["movieId"]).to(get_backend().device.kind)
    train, test = data.split(0.2, seed=0)
    model = ALS().fit(train)
    print(data)
    print(", ".join(f"{name}@20 {value:.3f}" for name, value in evaluate(model, train, test).items()))

    user = data.user_ids[0]
    print(f"For user {user}:")
    for movie, score in zip(*model.recommend(user, 10), strict=True):
        if np.isfinite(score):
            print(f"  {score:.2f}  {titles.get(movie, movie)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, TypeError) as error:
        raise SystemExit(error) from None
