"""Twelve programming contests in China in 2024. The user is a team, and the item a problem."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import Dataset, Download, register_dataset, text_lines

if TYPE_CHECKING:
    import pandas as pd

REPOSITORY = "xcpcio/board-data/c12a8cf2848d4c5739106ed00d05e93d79cf68f5"
CONTESTS = {
    "icpc/49th/chengdu": (
        "87d0bd8de624e10addde908c01bab338e2f92c67cfa24bec7f242bf418baf50e",
        "ded03ce89d43e4b69f82fe15a650c6c06fe5db67ebc814c575051bd157dc4540",
    ),
    "icpc/49th/nanjing": (
        "840c775635deba34b316dda247f3607f26cd6fd5305c466d1ff02c76a3990450",
        "c0d84230524f271838606c6fdd29781d57d89e97719eb4cb4e7f1c6f47a2b8ea",
    ),
    "icpc/49th/hangzhou": (
        "be6776d4575d26a75023ae6dcdb6532f50bc34e996507a6674f0ac70e642de3e",
        "c8b95667c7ae5eb8c969ffad5b0a48c50030d7be93562a7b07012a3a2fd838b0",
    ),
    "icpc/49th/shanghai": (
        "e1e94197da3323172eb538a98c4eede084b4515234f5244048f0c47a1e2bf5a2",
        "ee34ed732b89b13e5d6c611d8b5b5e2a56cadd62b608c995e9ef994f10ad73b3",
    ),
    "icpc/49th/shenyang": (
        "08ae07d8b4bc2896cd753d28b70881dc4410d7914ff162e03cab090fd8ad1170",
        "8b4ca2f43d73c5532f7765958b5dc71ff7c08a2b6d6b170735b29898245d23ae",
    ),
    "icpc/49th/kunming": (
        "bea208f1263b3b9c802342cc7a26be425564d6ca11a8184e4d6ca2b99046bc62",
        "93aa25a87ef9d3c19984088cddb895242438514031dbe326353123c4933c84c5",
    ),
    "icpc/49th/hongkong": (
        "455bbc3a760ecf30eb9db1a6dcce934499744dbc4d5214787a046ddb3a0e3c52",
        "65f0133c5d094075951f965f4df8ae4da9a0926dc280240edeaf0a8c148d337a",
    ),
    "icpc/49th/ecfinal": (
        "09205199c28614009e0338de4524d0473598a8e489ac96827dbc98ebec67a9f7",
        "62a2b498ccdfe3c790863a47214dd884523d5448e89f59141e65839430177184",
    ),
    "ccpc/10th/harbin": (
        "a3aacd306de3c05a1f0085b6420121c9e6733cc4b64ae1f008444f866ea18e83",
        "6077ba478c95cbfa5b733d44fbe9e469409cdf524571fe37c49010d5724772f6",
    ),
    "ccpc/10th/jinan": (
        "5addfa1031635fff1f1a615eb33c4951021b8d3686370388aceb86f10cc74a21",
        "392cef3d817446e69ad225300ed7abb509ee1d65f34a495239e3d21e47e4e8d1",
    ),
    "ccpc/10th/chongqing": (
        "bec0abd089b87ea42e67487b5f636acea36edb01d3f53f7b7ee427faf6d9ab30",
        "67f21c771aab4875c150948655979745e5673bad48f7a9906fcf6c77502061b4",
    ),
    "ccpc/10th/zhengzhou": (
        "a38704014959929a5ac31af714e351d8c1bce51a8fb369456ac1d27ce2c46ccf",
        "2fbe3a1114c285b663a2ec866a8ff61e766f2307aa7b48a44626725c33530ffa",
    ),
}
"""Each contest's folder, with the checksums of its `config.json` and its `run.json`."""
DOWNLOADS = tuple(
    Download(
        f"https://raw.githubusercontent.com/{REPOSITORY}/data/{path}/{file}",
        f"sha256:{checksum}",
        folder=path.rpartition("/")[2],
    )
    for path, checksums in CONTESTS.items()
    for file, checksum in zip(("config.json", "run.json"), checksums, strict=True)
)


def submissions(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Return every contest's submissions as events, with the label `accepted`."""
    import pandas as pd

    def read(name: str) -> Any:
        return json.loads("".join(text_lines(files[name])))

    rows = []
    for contest in dict.fromkeys(download.folder for download in DOWNLOADS):
        config = read(f"{contest}/config.json")
        in_milliseconds = config["options"].get("submission_timestamp_unit") == "millisecond"
        for run in read(f"{contest}/run.json"):
            seconds = run["timestamp"] // 1000 if in_milliseconds else run["timestamp"]
            team, problem = f"{contest}/{run['team_id']}", f"{contest}/{run['problem_id']}"
            rows.append(
                (team, problem, config["start_time"] + seconds, run["status"] == "ACCEPTED")
            )
    return pd.DataFrame(rows, columns=["user", "item", "time", "accepted"])


register_dataset(
    Dataset(
        "icpc-china-2024",
        "ICPC and CCPC 2024: whether a team's submission is accepted, in local time",
        licence="MIT",
        citation="XCPCIO, board-data",
        download=DOWNLOADS[0],
        events=tuple(download.name for download in DOWNLOADS),
        side_files=DOWNLOADS[1:],
        make=submissions,
        self_contained=True,
        columns="label=accepted",
        settings={"timezone": "Asia/Shanghai"},
        counts=(57_696, 4_044, 155),
    )
)
