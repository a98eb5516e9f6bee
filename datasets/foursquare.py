"""Foursquare check-ins. Each row states its UTC offset, so phases are in local time."""

from bench import Dataset, Download, register_dataset

ARCHIVE = "~zhang_da/pub/dataset_tsmc2014.zip"

for name, city, code, rows in (
    ("foursquare-nyc", "New York", "NYC", 227_428),
    ("foursquare-tokyo", "Tokyo", "TKY", 573_703),
):
    register_dataset(
        Dataset(
            name,
            f"Foursquare check-ins in {city}, with local time of day and no labels",
            licence="none stated; offered for research, with citation",
            citation="Yang et al. 2015, Modeling User Activity Preference in LBSNs",
            download=Download(
                f"http://www-public.imtbs-tsp.eu/{ARCHIVE}",
                "sha256:cbe3fdab373d24b09b5fc53509c8958c77ff72b6c1a68589ce337d4f9a80235b",
                other_urls=(f"http://www-public.it-sudparis.eu/{ARCHIVE}",),
            ),
            events=(f"dataset_TSMC2014_{code}.txt",),
            columns="category=category name",
            counts=(rows, None, None),
        )
    )
