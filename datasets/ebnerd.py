"""EB-NeRD: what the readers of a Danish news site read. Most articles live for about a day."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

HISTORIES = ("train/history.parquet", "validation/history.parquet")
IMPRESSIONS = ("train/behaviors.parquet", "validation/behaviors.parquet")
COLUMNS = {"user_id": "user", "article_id_fixed": "item", "impression_time_fixed": "time"}


def views(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return one event for each article view in the training and validation histories.

    A view that is in both files counts once. The read time is not used as a label, because the gap
    to the next view bounds it.
    """
    import pandas as pd

    parts = []
    for name in HISTORIES:
        table = pd.read_parquet(files[name], columns=list(COLUMNS))
        part = table.rename(columns=COLUMNS).explode(["item", "time"])
        # Numbering the copies of a row keeps those within one file, and drops those across files.
        parts.append(part.assign(copy=part.groupby(list(part)).cumcount()))
    events = pd.concat(parts).drop_duplicates().drop(columns="copy")
    time = pd.to_datetime(events["time"], utc=True)
    return events.assign(item=events["item"].astype(int), time=time)


def impressions(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return one event for each article that was shown on a page, with whether it was clicked."""
    import pandas as pd

    pages = pd.concat(pd.read_parquet(files[name]) for name in IMPRESSIONS)
    shown = pages.explode("article_ids_inview", ignore_index=True)
    pairs = zip(shown["article_ids_inview"], shown["article_ids_clicked"], strict=True)
    return pd.DataFrame(
        {
            "user": shown["user_id"],
            "item": shown["article_ids_inview"].astype(int),
            "time": pd.to_datetime(shown["impression_time"], utc=True),
            "is_click": [article in clicked for article, clicked in pairs],
        }
    )


READS = register_dataset(
    Dataset(
        "ebnerd-demo",
        "EB-NeRD's demo set: articles read on a news site, with true time of day and no labels",
        licence="for research only; see the publisher",
        citation="Kruse et al. 2024, EB-NeRD",
        download=Download("https://ebnerd-dataset.s3.eu-west-1.amazonaws.com/ebnerd_demo.zip"),
        events=HISTORIES,
        make=views,
        self_contained=True,
        settings={"timezone": "Europe/Copenhagen"},
        counts=(348_013, 1_935, 5_349),
    )
)
register_dataset(
    replace(
        READS,
        name="ebnerd-demo-impressions",
        description="EB-NeRD's demo set: whether each article on a page was clicked",
        files_of=READS.name,
        events=IMPRESSIONS,
        make=impressions,
        counts=(583_054, 1_935, 3_729),
        unfit_for={"next-item": "the site picks the items"},
    )
)
