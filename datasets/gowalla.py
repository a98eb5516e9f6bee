"""Gowalla's check-ins of a thousand users, as cut by a third party whose rule is not stated."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "rahmanidashti/LBSNDatasets/b55cccad6ad49684705cabeed81472ce03ddb2df"
FILE = "Gowalla_checkins.txt"
CLOCK_ERROR = 8 * 3600
"""The seconds by which the file's times are early, since its maker read UTC as UTC+8."""


def check_ins(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the check-ins, with their times corrected to those of the publisher's file."""
    import pandas as pd

    table = pd.read_csv(files[FILE], sep="\t", names=["user", "item", "time"])
    return table.assign(time=table["time"].astype(int) + CLOCK_ERROR)


register_dataset(
    Dataset(
        "gowalla-cut",
        "Gowalla: the check-ins of 1,000 users, with times in UTC; a third party's cut",
        licence="none stated; see the publisher",
        citation="Cho, Myers and Leskovec 2011, Friendship and Mobility; as cut by H. A. Rahmani",
        download=Download(
            f"https://raw.githubusercontent.com/{REPOSITORY}/Gowalla/Gowalla_3/{FILE}",
            "sha256:24fd30e965b5f155bf5c291c34382dfc533c8e29c07a373fc21fbc05a989455e",
        ),
        events=(FILE,),
        make=check_ins,
        self_contained=True,
        counts=(157_251, 1_000, 24_209),
    )
)
