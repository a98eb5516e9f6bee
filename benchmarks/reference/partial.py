"""Two partial copies of public logs, under names that say so. Neither has a download."""

import csv
from collections.abc import Mapping
from pathlib import Path

from bench import Dataset, register_dataset, text_lines
from bench.errors import UnavailableError

VIDEOS = "kuairand-pure-videos.csv"


def first_tags(files: Mapping[str, Path]) -> dict[str, str]:
    if VIDEOS not in files:  # with no categories, its runs would supersede the committed ones
        raise UnavailableError(f"kuairand-pure-14-days lacks {VIDEOS}. Put it beside the log.")
    rows = csv.DictReader(text_lines(files[VIDEOS]))
    return {row["video_id"]: row["tag"].partition(",")[0] for row in rows}


register_dataset(
    Dataset(
        "kuairand-pure-14-days",
        "A part of KuaiRand-Pure: its standard log from 25 April to 8 May 2022",
        licence="CC BY-SA 4.0",
        citation="Gao et al. 2022, KuaiRand",
        events=("kuairand-pure-14-days.csv",),
        side_files=(VIDEOS,),
        categories=first_tags,
        self_contained=True,
        columns="time=time_ms,label=is_click,label=is_like,label=long_view",
        settings={"timezone": "Asia/Shanghai", "fractions": "drop"},
        counts=(228_329, 25_156, 6_361),
    )
)

register_dataset(
    Dataset(
        "foursquare-nyc-filtered",
        "A part of the New York check-ins: users and venues with ten or more, in local time",
        licence="none stated; offered for research, with citation",
        citation="Yang et al. 2015, Modeling User Activity Preference in LBSNs",
        events=("foursquare-nyc-filtered.csv",),
        counts=(147_319, 1_076, 5_126),
    )
)
