"""From a ratings file to a user's top titles: ``python examples/movielens.py [ratings.csv [movies.csv]]``.

The files are MovieLens-style, with the columns userId and movieId, and movieId and title. With none, it makes up data.
"""

import argparse
import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from cuops.backends import get_backend
from cuops.recsys import ALS, Interactions, evaluate

AS_TEXT = {"dtype": str, "keep_default_na": False, "skipinitialspace": True, "skip_blank_lines": False}


def generated():
    """Each of 500 users mostly watches one of ten genres."""
    rng = np.random.default_rng(0)
    users = rng.integers(0, 500, 20_000)
    genres = np.where(rng.random(users.size) < 0.9, users % 10, rng.integers(0, 10, users.size))
    ratings = pd.DataFrame({"userId": users + 1, "movieId": 100 * genres + rng.integers(0, 100, users.size)})
    titles = {str(movie): f"Genre {movie // 100}, part {movie % 100}" for movie in range(1000)}
    return ratings.drop_duplicates().astype(str), titles


def read(path, *columns):
    """These columns, as text: read as numbers, the ids 007 and 7 would be one, and long ones would be rounded."""
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(path, **AS_TEXT, sep=None, engine="python", encoding="utf-8-sig", index_col=False)
    except UnicodeError:
        raise SystemExit(f"{path} is in another encoding; save it as UTF-8") from None
    except pd.errors.ParserWarning:
        raise SystemExit(f"{path} has rows with more cells than its first line, which must name the columns") from None
    except (ValueError, csv.Error) as error:
        raise SystemExit(f"{path} is not a table that starts with its header: {error}") from None
    spellings = {column.lower(): column for column in columns}
    names = [spellings.get("".join(filter(str.isalnum, name.lower())), name) for name in table]
    for column in columns:
        if names.count(column) != 1:
            problem = "more than one" if column in names else "no"
            raise SystemExit(f"{path} has {problem} column {column}; its first line names {', '.join(table)}")
    table = table.set_axis(names, axis=1)[list(columns)].fillna("").apply(lambda cells: cells.str.strip())
    table = table[(table != "").any(axis=1)]
    for column in filter(lambda name: name.endswith("Id"), columns):
        # Ids that went through floats. Longer ones may have been rounded.
        if table[column].str.fullmatch(r"\d{1,15}\.0+").all():
            table[column] = table[column].str.replace(r"\.0+", "", regex=True)
        # An empty cell, the header again, or a number that a spreadsheet has rounded.
        for row, cell in table[column][
            table[column].str.fullmatch(rf"|{column}|[\d.,]+E\+\d+|\d{{16,}}\.0+", case=False)
        ].items():
            raise SystemExit(f"{path}, line {row + 2}: the {column} is {cell!r}, which is not an id")
    return table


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
            print(f"  {score:.2f}  {titles.get(movie, f'movie {movie}, which has no title')}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, TypeError) as error:
        raise SystemExit(error) from None
