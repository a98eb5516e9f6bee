"""A study is published while it runs, so any of its runs may still be missing."""

from itertools import combinations

import pytest

from bench.records.records import RequestRecord, Study
from bench.results.tables import Tables
from bench.views.files import write_tables
from bench.views.page.writer import write_page
from bench.views.publisher import chapters_of, mlflow_update
from tests.made_up import MemoryStore, listing_of, made_up_record

RUNS = [(width, name) for width in (16, 32) for name in ("rope", "other")]
STUDIES = {
    "curve": Study("study", curve="d_model"),
    "rankings": Study("study", compares_rankings=True),
}


def unfinished(study, finished, with_rival):
    store = MemoryStore()
    rival = made_up_record("trees", 0, 0.8, rival=True)
    if with_rival:
        store.add(rival)
    listings = []
    for width in (16, 32):
        records = [made_up_record(name, 0, 0.9, code=str(width)) for name in ("rope", "other")]
        for record in records:
            if (width, record.spec.method) in finished:
                store.add(record)
        listings.append(listing_of([*records, rival], arm=f"width {width}", d_model=width))
    store.add(RequestRecord(listings, study=study))
    return Tables(store)


@pytest.mark.parametrize("with_rival", [False, True])
@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_is_published_whichever_of_its_runs_have_finished(tmp_path, kind, with_rival):
    subsets = (some for count in range(len(RUNS) + 1) for some in combinations(RUNS, count))
    for number, finished in enumerate(subsets):
        tables, out = unfinished(STUDIES[kind], finished, with_rival), tmp_path / str(number)
        chapters = chapters_of(tables)
        write_tables(tables, chapters, out)
        write_page(tables, chapters, out)
        mlflow_update(tables, chapters, out, True)
        if (16, "other") in finished:
            assert "| other " in (out / "ablations.md").read_text(encoding="utf-8")
