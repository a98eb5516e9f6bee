"""Bay Area Bike Share's trips of 2014. The "user" is a bike, and the item is where it goes next."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

FILE = "batrips.rda"
PACKAGE = "arunsrinivasan/bikeshare14/c96b109fede11d338510efc0ad2bf019ee5036ba"
COLUMNS = {"bike_id": "user", "end_terminal": "item", "start_date": "time"}


def trips(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Read the R data file, and return each trip's bike, end station and start time as an event.

    The column `seconds` is the trip's length. Nobody knows the end station any sooner.
    """
    import rdata

    with warnings.catch_warnings(action="ignore"):  # rdata warns of R classes that pandas lacks
        (table,) = rdata.read_rda(files[FILE]).values()
    events: pd.DataFrame = table[list(COLUMNS)].rename(columns=COLUMNS)
    return events.assign(seconds=table["end_date"] - table["start_date"])


register_dataset(
    Dataset(
        "bay-area-bikes-2014",
        "Bay Area Bike Share: the station that each bike goes to next, in local time to the minute",
        licence="CC0",
        citation="Bay Area Bike Share; packaged by Srinivasan as bikeshare14",
        download=Download(
            f"https://raw.githubusercontent.com/{PACKAGE}/data/{FILE}",
            "sha256:6d266875aaa8a6eb347db991c3c68de209f800038da6fc95be363c1a3a5138e0",
        ),
        events=(FILE,),
        make=trips,
        self_contained=True,
        settings={"timezone": "America/Los_Angeles"},
        known_after="seconds",
        counts=(326_339, 687, 70),
    )
)
