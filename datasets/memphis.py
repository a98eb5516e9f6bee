"""Students who practise statistics sentences with a tutor. What they recall fades with time."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Dataset, Download, register_dataset

if TYPE_CHECKING:
    import pandas as pd

FILE = "largerawsample.rda"
GITHUB = "https://raw.githubusercontent.com/Optimal-Learning-Lab/LKT"
CRAN = "https://cran.r-project.org/src/contrib"


def answers(files: Mapping[str, Path]) -> "pd.DataFrame":
    """Read the R data file, and return each right or wrong answer of a student as an event.

    The time is local, and is when the question was shown. An item's name is a whole sentence, so
    ids are replaced by numbers, in the order of first appearance.
    """
    import pandas as pd
    import rdata

    with warnings.catch_warnings(action="ignore"):  # rdata warns of R classes that pandas lacks
        (table,) = rdata.read_rda(files[FILE]).values()
    table = table[table["Outcome"].isin(["CORRECT", "INCORRECT"])]
    return pd.DataFrame(
        {
            "user": pd.factorize(table["Anon.Student.Id"])[0],
            "item": pd.factorize(table["Problem.Name"])[0],
            "time": table["Time"],
            "correct": table["Outcome"] == "CORRECT",
        }
    )


register_dataset(
    Dataset(
        "memphis-cloze",
        "Memphis cloze: students' right and wrong answers, in local time to the second",
        licence="GPL-3, as the R package LKT",
        citation="Pavlik, Eglington and Harrell-Williams 2021, Logistic Knowledge Tracing",
        download=Download(
            f"{GITHUB}/0c9c090de1984bbfef49ba9af553c965379cabb3/data/{FILE}",
            "sha256:8871aaa7515aeb914566b200945249edcd3db67f89056e740159de3b7d4c559d",
            other_urls=(f"{CRAN}/LKT_1.7.0.tar.gz", f"{CRAN}/Archive/LKT/LKT_1.7.0.tar.gz"),
        ),
        events=(FILE,),
        make=answers,
        counts=(55_122, 478, 72),
        unfit_for={"next-item": "the tutor picks the items"},
        self_contained=True,
    )
)
