"""Reading record format 2, which differs from format 3 in a few fields."""

from bench.records.json_form import Body, parts_with_settings

_RETIRED = {"placebo_span": "true", "tied_labels": "hidden"}
"""The settings that format 3 no longer had, each with the value that has held since."""


def as_format_3(body: Body, file_stem: str) -> Body:
    """Change a record of format 2 into one of format 3, in place, and return it."""
    for part in parts_with_settings(body):
        stored = {key: part["settings"].pop(key, default) for key, default in _RETIRED.items()}
        part["retired"] = [(key, value) for key, value in stored.items() if value != _RETIRED[key]]
    if body["kind"] == "request":
        body["id"] = file_stem
        # These fields served to reuse the results of format 1.
        body.pop("former_codes", None)
        for listing in body["listings"]:
            listing.pop("former_name", None)
            listing["source"].pop("is_known", None)
    return body
