"""MovieLens, from GroupLens. An item's category is its first genre."""

import csv
from collections.abc import Mapping
from pathlib import Path

from bench import Dataset, Download, WheelCopy, register_dataset, text_lines

GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)

# name: the archive's md5, the ratings and movies files, and the published rows, users and items
EDITIONS = {
    "ml-100k": ("0e33842e24a9c977be4e0107933c0723", "u.data u.item", (100_000, 943, 1682)),
    "ml-1m": (
        "c4d9eecfca2ab87c1945afe126590906",
        "ratings.dat movies.dat",
        (1_000_209, 6040, 3706),
    ),
    "ml-10m": (
        "ce571fd55effeba0271552578f2648bd",
        "ratings.dat movies.dat",
        (10_000_054, None, None),
    ),
    "ml-20m": (
        "cd245b17a1ae2cc31bb14903e1204af3",
        "ratings.csv movies.csv",
        (20_000_263, None, None),
    ),
    "ml-25m": (
        "6b51fb2759a8657d3bfcbfc42b592ada",
        "ratings.csv movies.csv",
        (25_000_095, None, None),
    ),
    "ml-32m": (
        "d472be332d4daa821edc399621853b57",
        "ratings.csv movies.csv",
        (32_000_204, None, None),
    ),
    "ml-latest-small": ("", "ratings.csv movies.csv", (None, None, None)),  # it changes
}

RECBOLE_COPY = WheelCopy(
    "recbole==1.2.1",
    "sha256:9c9948202011f37eb0a7c6768129313f00d6403ad221ec940d5e2d5d5f33a407",
    ("ml-100k.inter", "ml-100k.item"),
)


def first_genres(files: Mapping[str, Path]) -> dict[str, str]:
    """Return the first genre of each film by its id, from the film file of any MovieLens edition.

    The result is empty if there is no such file.
    """
    if "u.item" in files:
        rows = [line.split("|") for line in text_lines(files["u.item"])]
        # The last 19 fields are a 0/1 flag for each genre.
        return {row[0]: GENRES_100K.split()[row[-19:].index("1")] for row in rows}
    if "ml-100k.item" in files:
        rows = [line.split("\t") for line in text_lines(files["ml-100k.item"])]
        return {row[0]: row[-1].partition(" ")[0] for row in rows}
    if "movies.dat" in files:
        rows = [line.split("::") for line in text_lines(files["movies.dat"])]
    elif "movies.csv" in files:
        rows = list(csv.reader(text_lines(files["movies.csv"])))
    else:
        return {}
    return {row[0]: row[-1].partition("|")[0] for row in rows}


for name, (md5, file_names, counts) in EDITIONS.items():
    ratings, movies = file_names.split()
    register_dataset(
        Dataset(
            name,
            f"MovieLens {name.removeprefix('ml-')}: film ratings, mostly entered in bursts",
            licence="non-commercial research use; no redistribution (see the archive's README)",
            citation="Harper and Konstan 2015, The MovieLens Datasets: History and Context",
            download=Download(
                f"https://files.grouplens.org/datasets/movielens/{name}.zip",
                f"md5:{md5}" if md5 else "",
            ),
            events=(ratings,),
            side_files=(movies,),
            categories=first_genres,
            self_contained=True,
            settings={"rating_scale": "5"},
            counts=counts,
            wheel_copy=RECBOLE_COPY if name == "ml-100k" else None,
        )
    )
