"""30Music: listening on Last.fm. The item is the artist, since tracks are too sparse."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "x775/skips-recommender/6ef3ee448895e5b05111deb9a01c455a12e299cc"
FOLDER = f"https://raw.githubusercontent.com/{REPOSITORY}/solutions/ThirtyMusic/data"
CHECKSUMS = (
    "96391d05f6649e75abb369811e6faf540c47c71e18782505e6ca274eb78dc46a",
    "661e834fce99f415e95a9624bc69707d40d68ad2eddd3abec4f1434207a57c37",
    "113a942f101186ac7e9a6f58f987814d58de911e33859cd16877d232c4a650c2",
    "cb84d849c144660abe1e86fae3f9c790160ad023de78338cdbcceeed756c715e",
    "30453caca01c461f5471f4ec456c95abf6b85deb86134519b1bafe5e10fc0052",
)
WINDOWS = tuple(
    Download(f"{FOLDER}/30music-200ks_test.{number}.txt", f"sha256:{checksum}")
    for number, checksum in enumerate(CHECKSUMS)
)
COLUMNS = {"UserId": "user", "ArtistId": "item", "Time": "time"}


def listens(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the listens of all five windows as one log."""
    import pandas as pd

    parts = [pd.read_csv(files[window.name], sep="\t", usecols=list(COLUMNS)) for window in WINDOWS]
    return pd.concat(parts).rename(columns=COLUMNS)


register_dataset(
    Dataset(
        "30music-windows",
        "30Music: the artists heard in five windows of five days, in UTC; a third party's cut",
        licence="none stated; see the publisher",
        citation="Turrin et al. 2015, 30Music; in the windows of Ludewig and Jannach 2018",
        download=WINDOWS[0],
        events=tuple(window.name for window in WINDOWS),
        side_files=WINDOWS[1:],
        make=listens,
        self_contained=True,
        counts=(121_547, 4_620, 10_355),
    )
)
