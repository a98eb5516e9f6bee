"""From feature columns to numbers. A vector is a list column, or text like `[0.1, 2]`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.features import Feature
from bench.data.reading.labels import MISSING
from bench.data.reading.rows import Rows

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class FeatureColumn:
    feature: Feature
    table: np.ndarray
    """`[distinct values, width]`."""
    codes: np.ndarray
    """Each row's line of `table`."""


def read_feature(rows: Rows, name: str, as_category: bool, width: int = 0) -> FeatureColumn:
    """`width` is how many numbers it is known to hold; by default its values tell."""
    coded = rows.coded[name]
    texts = coded.texts if as_category else pc.replace_substring(coded.texts, '"', "")
    texts = pc.replace_substring_regex(texts, r"^([-+]?\d+),(\d+)$", r"\1.\2")  # a decimal comma
    missing = np.asarray(pc.match_substring_regex(texts, MISSING))
    parts = pc.split_pattern_regex(pc.utf8_trim(texts, "[]() "), r"\s*[,;|\s]\s*")
    numeric = np.asarray(
        pc.match_substring_regex(texts, rf"^[\[(]?\s*{_NUMBER}(\s*[,;|\s]\s*{_NUMBER})*\s*[\])]?$")
    )
    filled = ~coded.where(missing) & rows.keep
    is_text = not width and (filled & ~coded.where(numeric)).sum() > _STRAY_SHARE * filled.sum()
    if as_category or is_text:
        numbers = np.where(pc.equal(texts, ""), np.nan, np.arange(len(texts)))
        feature = Feature(name, "category", values=coded.texts.to_pylist())
        return FeatureColumn(feature, numbers.astype(np.float32)[:, None], coded.codes)

    fix = f"read it as a category with --columns feature={name}:category"
    rows.reject(coded.where(~numeric & ~missing), name, coded.text, "is not a number", fix)
    lengths = np.asarray(pc.list_value_length(parts))
    width = width or int(np.bincount(coded.where(lengths)[filled], minlength=2)[1:].argmax()) + 1
    odd = coded.where(numeric & (lengths != width))
    rows.reject(odd, name, coded.text, f"does not hold {width} number(s), as the others do", fix)
    whole = numeric & (lengths == width)
    table = np.full((len(texts), width), np.nan, np.float32)
    table[whole] = np.asarray(parts.filter(whole).flatten().cast(pa.float32())).reshape(-1, width)
    table += 0  # −0 and 0 are one value, and must give one fingerprint
    feature = Feature(name, "vector" if width > 1 else "number", width)
    return FeatureColumn(feature, table, coded.codes)
