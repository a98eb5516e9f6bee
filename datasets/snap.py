"""Logs of who wrote to or rated whom, from the Stanford Network Analysis Project (SNAP).

The sender is the user, and the recipient is the item.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

MOTIFS = "Paranjape, Benson and Leskovec 2017, Motifs in Temporal Networks"


def register_messages(
    name: str, about: str, citation: str, file: str, counts: tuple[int, int, int], **settings: str
) -> None:
    """Register a SNAP file whose three columns are the sender, the recipient and the time."""
    register_dataset(
        Dataset(
            name,
            about,
            licence="see the publisher",
            citation=citation,
            download=Download(f"https://snap.stanford.edu/data/{file}"),
            events=(file,),
            columns="user=1,item=2,time=3",
            settings=settings,
            counts=counts,
        )
    )


register_messages(
    "collegemsg",
    "CollegeMsg: messages within a Californian university's network, with true time of day",
    "Panzarasa, Opsahl and Carley 2009, Patterns and Dynamics of Users' Behavior",
    "CollegeMsg.txt.gz",
    (59_835, 1_350, 1_862),
    timezone="America/Los_Angeles",  # presumed, since the publisher names none
)
register_messages(
    "email-eu-core",
    "Mails within a European institute, timed from the first one, so the weekday is unknown",
    MOTIFS,
    "email-Eu-core-temporal.txt.gz",
    (332_334, 824, 965),
    time_unit="s",
)
register_messages(
    "mathoverflow",
    "MathOverflow: who answered or commented on whom, with times in UTC",
    MOTIFS,
    "sx-mathoverflow.txt.gz",
    (506_550, 19_774, 21_980),
)

TRUST = "soc-sign-bitcoinotc.csv"
COPY = "Lithiumcr/Bitcoin-OTC-Analysis/42d9ad9e0e941f2fa3eb4610dbe5a0caae156f84"


def ratings(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the Bitcoin OTC ratings as events, whose label `distrust` marks a negative rating."""
    import pandas as pd

    table = pd.read_csv(files[TRUST], names=["user", "item", "trust", "time"])
    return table.assign(distrust=table.pop("trust") < 0)


register_dataset(
    Dataset(
        "bitcoin-otc",
        "Bitcoin OTC: whether one trader distrusts another; a third party's copy, in whole seconds",
        licence="see the publisher",
        citation="Kumar et al. 2016, Edge Weight Prediction in Weighted Signed Networks",
        download=Download(f"https://raw.githubusercontent.com/{COPY}/{TRUST}"),
        events=(TRUST,),
        make=ratings,
        self_contained=True,
        columns="label=distrust",
        counts=(35_592, 4_814, 5_858),
    )
)
