import pytest

from bench.errors import InputError
from bench.records.records import RequestRecord, Study
from bench.results.tables import Tables
from benchmarks.reference.sizes import ends_of
from tests.made_up import MemoryStore, listing_of, made_up_record

NAMES = ("rope", "hstu-bias", "siren-rope", "fade-rope-gap", "trees")
PLANTED_NE = {  # by width, and out of order on purpose
    32: (0.7, 0.7, 0.7, 0.7, 0.6),
    128: (0.5, 0.5, 0.55, 0.49, 0.6),
    16: (0.8, 0.792, 0.76, 0.72, 0.6),
}


def planted_study(without=None):
    store, listings = MemoryStore(), []
    for width, scores in PLANTED_NE.items():
        records = [
            made_up_record(name, 0, ne, code=str(width), rival=name == "trees")
            for name, ne in zip(NAMES, scores, strict=True)
            if (width, name) != without
        ]
        for record in records:
            store.add(record)
        listings.append(listing_of(records, arm=f"width {width}", d_model=width))
    store.add(RequestRecord(listings, study=Study("width", curve="d_model")))
    (study,) = Tables(store).ablations
    return study


def test_a_row_has_the_gains_at_the_smallest_and_the_largest_setting():
    assert ends_of(planted_study()) == [
        *("width of the model, 16 → 128", "0.8000 → 0.5000"),
        *("+1.0% → +0.0%", "+5.0% → -10.0%", "+10.0% → +2.0%", "+25.0% → -20.0%"),
    ]


def test_a_curve_that_lacks_an_end_is_not_published():
    with pytest.raises(InputError, match="lacks runs of siren-rope"):
        ends_of(planted_study(without=(128, "siren-rope")))
