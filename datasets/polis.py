"""Votes on statements about climate policy, in a consultation of Austria's citizens on Polis."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "compdemocracy/openData/0bc2ce0f32c673f68da20b57bce15c457aa787b5"
CONVERSATION = "austria-climate.5twd2jsnkf.2022-08-08"
FILE = "votes.csv"
COLUMNS = {"voter-id": "user", "comment-id": "item", "timestamp": "time"}


def votes(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return each vote as an event with the labels `agree` and `disagree`. A pass has neither."""
    import pandas as pd

    table = pd.read_csv(files[FILE])
    events = table[list(COLUMNS)].rename(columns=COLUMNS)
    return events.assign(agree=table["vote"] == 1, disagree=table["vote"] == -1)


register_dataset(
    Dataset(
        "polis-austria-climate",
        "Polis: whether citizens agree with statements on the climate, stamped when they vote",
        licence="CC BY 4.0",
        citation="The Computational Democracy Project, compdemocracy.org/polis",
        download=Download(
            f"https://raw.githubusercontent.com/{REPOSITORY}/{CONVERSATION}/{FILE}",
            "sha256:a41228980a9b9c571e7b044cb8f02dbe339a50151155c25806865821d8ad7941",
        ),
        events=(FILE,),
        make=votes,
        self_contained=True,
        columns="label=agree,label=disagree",
        settings={"timezone": "Europe/Vienna"},
        counts=(61_936, 1_116, 522),
        unfit_for={"next-item": "the system picks the statements"},
        stamped_at_end=True,
    )
)
