"""Foursquare check-ins in New York and Tokyo. The times of day are local."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

ARCHIVE = "~zhang_da/pub/dataset_tsmc2014.zip"
CITATION = "Yang et al. 2015, Modeling User Activity Preference in LBSNs"

for name, city, code, rows in (
    ("foursquare-nyc", "New York", "NYC", 227_428),
    ("foursquare-tokyo", "Tokyo", "TKY", 573_703),
):
    register_dataset(
        Dataset(
            name,
            f"Foursquare check-ins in {city}, with local time of day and no labels",
            licence="none stated; offered for research, with citation",
            citation=CITATION,
            download=Download(
                f"http://www-public.imtbs-tsp.eu/{ARCHIVE}",
                "sha256:cbe3fdab373d24b09b5fc53509c8958c77ff72b6c1a68589ce337d4f9a80235b",
                other_urls=(f"http://www-public.it-sudparis.eu/{ARCHIVE}",),
            ),
            events=(f"dataset_TSMC2014_{code}.txt",),
            columns="category=category name",
            counts=(rows, None, None),
        )
    )

FILTERED_COPY = (
    "https://raw.githubusercontent.com/wds1996/GNPR-SID/f516ff14e332025cecd41ae2f7689f70d98bd780"
)
TRAIN = Download(
    f"{FILTERED_COPY}/datasets/NYC/train_data.csv",
    "sha256:c882f8368ca02cecc6eea60bed648b12a7a233a05503afdf1d113cb6cf79ae87",
)
TEST = Download(
    f"{FILTERED_COPY}/datasets/NYC/test_data.csv",
    "sha256:7119a7f747549cb67edaa49c0a3ab5f27824bd8ae3516baebb871ecc55a49cfe",
)
COLUMNS = {"Uid": "user", "Pid": "item", "Time": "time"}


def distinct_rows(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the distinct check-ins of the training and test files, which overlap.

    The times are local, and state no time zone.
    """
    import pandas as pd

    parts = (pd.read_csv(files[file.name], usecols=list(COLUMNS)) for file in (TRAIN, TEST))
    return pd.concat(parts).drop_duplicates().rename(columns=COLUMNS)


register_dataset(
    Dataset(
        "foursquare-nyc-filtered",
        "Foursquare check-ins in New York, of the users and venues with ten or more, in local time",
        licence="see the publisher",
        citation=f"{CITATION}; as cut by the authors of GNPR-SID",
        download=TRAIN,
        events=(TRAIN.name, TEST.name),
        side_files=(TEST,),
        make=distinct_rows,
        self_contained=True,
        counts=(146_865, 1_076, 5_126),
    )
)
