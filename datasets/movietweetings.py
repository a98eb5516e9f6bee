"""MovieTweetings: film ratings tweeted as they were given. The category is the first genre."""

from collections.abc import Mapping
from pathlib import Path

from bench import Dataset, Download, register_dataset, text_lines

SNAPSHOT = "https://raw.githubusercontent.com/sidooms/MovieTweetings/master/snapshots/100K"


def first_genres(files: Mapping[str, Path]) -> dict[str, str]:
    """Return the first genre of each film by its id, or nothing if the film file is missing."""
    if "movies.dat" not in files:
        return {}
    lines = text_lines(files["movies.dat"])  # each is id::title::genre|genre|...
    return {line.partition("::")[0]: line.rpartition("::")[2].partition("|")[0] for line in lines}


register_dataset(
    Dataset(
        "movietweetings-100k",
        "MovieTweetings 100K: ratings out of 10, with true time of day",
        licence="MIT",
        citation="Dooms, De Pessemier and Martens 2013, MovieTweetings",
        download=Download(f"{SNAPSHOT}/ratings.dat"),
        events=("ratings.dat",),
        side_files=(Download(f"{SNAPSHOT}/movies.dat"),),
        categories=first_genres,
        self_contained=True,
        settings={"rating_scale": "10"},
        counts=(100_000, 16_554, 10_506),
    )
)
