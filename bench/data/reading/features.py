"""Reading feature columns as numbers. A vector is a list column, or text like `[0.1, 2]`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.features import Feature
from bench.data.reading.labels import MISSING
from bench.data.reading.rows import Rows

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_STRAY_SHARE = 0.05
"""A column is read as a category if more than this share of its values are not numeric."""


@dataclass(frozen=True)
class FeatureColumn:
    """The values of one feature, stored as a table of the distinct values and a code per row."""

    feature: Feature
    table: np.ndarray
    """The numbers of each distinct value, of shape `[distinct values, width]`.

    A numeric feature's values ascend, with a missing one first, so a larger code is a larger value.
    """
    codes: np.ndarray
    """Each row's index into `table`."""


def read_feature(rows: Rows, name: str, as_category: bool, width: int = 0) -> FeatureColumn:
    """Read the column `name` as a number, a vector or a category.

    The column is a category if `as_category` is set, or if it holds text. `width` is how many
    numbers each value must hold. If `width` is 0, the most common length is used.
    """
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
    if not width:
        rows_per_length = np.bincount(coded.where(lengths)[filled], minlength=2)
        width = 1 + int(rows_per_length[1:].argmax())
    reason = f"does not hold {width} number(s), as the others do"
    rows.reject(coded.where(numeric & (lengths != width)), name, coded.text, reason, fix)
    is_valid = numeric & (lengths == width)
    table = np.full((len(texts), width), np.nan, np.float32)
    table[is_valid] = np.asarray(parts.filter(is_valid).flatten().cast(pa.float32())).reshape(
        -1, width
    )
    table += 0  # −0 and 0 are one value, and must give one fingerprint
    feature = Feature(name, "vector" if width > 1 else "number", width)
    order = np.lexsort(np.nan_to_num(table, nan=-np.inf).T[::-1])
    return FeatureColumn(feature, table[order], coded.where(order.argsort().astype(np.int32)))
