"""KuaiRand-Pure: a short-video feed's standard log. The category is a video's first tag."""

import csv
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset, text_lines

if TYPE_CHECKING:
    import pandas as pd

LOGS = ("log_standard_4_08_to_4_21_pure.csv", "log_standard_4_22_to_5_08_pure.csv")
VIDEOS = "video_features_basic_pure.csv"


def logs(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the rows of all the standard log files that are among `files`, as one table."""
    import pandas as pd

    used = ["user_id", "video_id", "date", "time_ms", "is_click", "is_like", "long_view"]
    optional = ["is_follow", "is_comment", "is_forward", "is_hate", "play_time_ms", "tab"]
    wanted = used + optional
    paths = [files[log] for log in LOGS if log in files]
    return pd.concat(pd.read_csv(path, usecols=lambda column: column in wanted) for path in paths)


def last_two_weeks(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the rows of the standard log from 25 April 2022 on, which are its last 14 days."""
    return logs(files).query("date >= 20220425")


def first_tags(files: Mapping[str, Path]) -> dict[str, str]:
    """Return the first tag of each video by its id, or nothing if the video file is missing."""
    if VIDEOS not in files:
        return {}
    rows = csv.DictReader(text_lines(files[VIDEOS]))
    return {row["video_id"]: row["tag"].partition(",")[0] for row in rows}


WHOLE = register_dataset(
    Dataset(
        "kuairand-pure",
        "KuaiRand-Pure: clicks, likes and long views in a video feed, with true time of day",
        licence="CC BY-SA 4.0",
        citation="Gao et al. 2022, KuaiRand",
        download=Download(
            "https://zenodo.org/records/10439422/files/KuaiRand-Pure.tar.gz",
            "md5:0820331067a3784d9691136f772b35a7",
        ),
        events=LOGS,
        side_files=(VIDEOS,),
        categories=first_tags,
        make=logs,
        self_contained=True,
        settings={"timezone": "Asia/Shanghai"},
        counts=(1_436_609, None, None),
    )
)
register_dataset(
    replace(
        WHOLE,
        name="kuairand-pure-14-days",
        description="The last 14 days of KuaiRand-Pure, without its categories",
        files_of=WHOLE.name,
        events=LOGS[1:],
        side_files=(),
        categories=None,
        make=last_two_weeks,
        counts=(228_329, 25_156, 6_361),
    )
)
