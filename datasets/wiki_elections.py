"""Votes on who becomes an administrator of Wikipedia. The item is the candidate."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset, text_lines

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "odinsseo/id2211-rfa-vote-link-prediction/483ed8012e3a7e0d492247fd4eb57790cc1c3616"
FILE = "wikiElec.ElecBs3.txt.gz"
EARLIEST, LATEST = "2004-03-01", "2008-01-31"
"""A few votes have times outside the period of the elections, and are dropped."""


def votes(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return each vote as an event, without the user names that the file holds.

    A line `U` names an election's candidate, and each line `V` after it is a vote on that one.
    """
    import pandas as pd

    rows, candidate = [], ""
    for line in text_lines(files[FILE]):
        kind, *fields = line.split("\t")
        if kind == "U":
            candidate = fields[0]
        elif kind == "V":
            vote, voter, time = fields[:3]
            rows.append((int(voter), candidate, time, vote == "1", vote == "-1"))
    table = pd.DataFrame(rows, columns=["user", "item", "time", "support", "oppose"])
    table["time"] = pd.to_datetime(table["time"], format="ISO8601", errors="coerce")
    is_valid = table["time"].between(EARLIEST, LATEST) & (table["user"] >= 0)
    return table[is_valid].drop_duplicates(["user", "item", "time"])


register_dataset(
    Dataset(
        "wiki-elections",
        "Wikipedia: votes for and against candidates for administrator, with times in UTC",
        licence="none stated; it derives from Wikipedia's history, which is CC BY-SA",
        citation="Leskovec, Huttenlocher and Kleinberg 2010, Signed Networks in Social Media",
        download=Download(
            f"https://raw.githubusercontent.com/{REPOSITORY}/tests/{FILE}",
            "sha256:b62b9a64e8605b81632a66295cd4e01c99784ae46ea428c59d18deabca042c89",
            other_urls=(f"https://snap.stanford.edu/data/{FILE}",),
        ),
        events=(FILE,),
        make=votes,
        self_contained=True,
        columns="label=support,label=oppose",
        counts=(113_995, 6_210, 2_391),
    )
)
