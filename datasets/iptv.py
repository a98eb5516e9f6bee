"""Television in Shanghai. The user is a household, and the item is a kind of programme."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import DAY, Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "HongtengXu/Hawkes-Process-Toolkit/2548a41c7418b8edef3261ab4479cee4e8eaf071"
FILE = "Data_IPTV_subset.mat"
START = 1_325_347_200
"""The Unix time of midnight on 1 January 2012 in Shanghai.

The file counts seconds from an unstated start. This one fits its daily and weekly peaks.
"""
KEPT_DAYS = 91


def viewings(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return the first thirteen weeks of every household's viewing, from the MATLAB file."""
    import numpy as np
    import pandas as pd
    from scipy.io import loadmat
    from xopen import xopen

    with xopen(files[FILE], "rb") as stream:
        content: Any = io.BytesIO(stream.read())
    households = loadmat(content)["seq"].ravel()
    seconds, kind = np.hstack(list(households)).astype(np.int64)
    user = np.repeat(np.arange(len(households)), [events.shape[1] for events in households])
    is_kept = seconds < KEPT_DAYS * DAY
    columns = {"user": user, "item": kind, "time": START + seconds}
    return pd.DataFrame({name: values[is_kept] for name, values in columns.items()})


register_dataset(
    Dataset(
        "iptv-shanghai-13-weeks",
        "Shanghai IPTV: which of 16 kinds of programme a household watches next, in local time",
        licence="academic research only",
        citation="Luo et al. 2014, You Are What You Watch and When You Watch; Shanghai Telecom",
        download=Download(
            f"https://raw.githubusercontent.com/{REPOSITORY}/Data/IPTVdata.zip",
            "sha256:eb2f9368b09e31d9d75e0b8773b294a0029c7fd3035391a65a352b07f3e21c85",
        ),
        events=(FILE,),
        make=viewings,
        self_contained=True,
        settings={"timezone": "Asia/Shanghai"},
        counts=(458_039, 1_464, 16),
    )
)
