"""An exported model's files: JSON and safetensors, and nothing that runs when it is read."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from torch import Tensor

from bench.errors import InputError, describe
from bench.serving.migration import migrate

EXPORT_FORMAT = 3
_DESCRIPTION, _VOCABULARIES, _WEIGHTS = "model.json", "vocabularies.json", "model.safetensors"


@dataclass(frozen=True)
class Description:
    task: str
    encoding: str
    options: dict[str, Any]
    settings: dict[str, Any]
    dims: dict[str, Any]
    plugins: dict[str, str]
    """The identity of the `encoding` or the `backbone`, if that is a user's; empty if unknown."""
    excludes_seen: bool
    label_window: float
    test_start: int | None
    """With `stride`, it says where the benchmark cut a long history into windows."""
    stride: int
    timezone: str
    has_utc_offsets: bool
    has_fractions: bool
    data: dict[str, Any]
    metrics: dict[str, float | None]
    clockwise: str
    hides: Literal["a second", "the same second", "nothing"]
    """Which of the history's last events a request does not see. Only an earlier format has the
    second of these, and `nothing` is also for `ties=file`."""
    counted_until: int = 0
    """The time of the live counts, in microseconds."""


@dataclass(frozen=True)
class Vocabularies:
    """Item i and category i are numbered i + 1; 0 is for an unknown one."""

    items: list[str]
    """Those of training, and then any newer ones that the live counts have."""
    item_categories: list[int]
    item_counts: list[int]
    """In training."""
    item_rates: list[list[float]]
    """Of each label, with the unknown item's first."""
    categories: list[str]
    labels: dict[str, dict[str, Any]]
    features: list[dict[str, Any]]
    scalings: list[dict[str, Any]]
    trends: list[list[float]]
    """`Trend.counts`, for a model that mixes them in."""


def write_folder(
    folder: Path, description: Description, vocabularies: Vocabularies, weights: dict[str, Tensor]
) -> None:
    # Copies, since safetensors refuses two names for one tensor.
    copies = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
    files = {
        _VOCABULARIES: json.dumps(vars(vocabularies)).encode(),
        _WEIGHTS: safetensors.torch.save(copies),
    }
    body = {"format_version": EXPORT_FORMAT, **asdict(description)}
    body["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name, content in (files | {_DESCRIPTION: json.dumps(body, indent=1).encode()}).items():
        (folder / name).write_bytes(content)


def read_folder(folder: Path) -> tuple[Description, Vocabularies, dict[str, Tensor]]:
    if not (folder / _DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {_DESCRIPTION}. Give the folder that `export` wrote.")
    try:
        body = json.loads((folder / _DESCRIPTION).read_bytes())
        if (version := body.pop("format_version")) > EXPORT_FORMAT:
            raise InputError(f"{folder} was written by a newer Clockwise. Upgrade this one.")
        files = {name: (folder / name).read_bytes() for name in (_VOCABULARIES, _WEIGHTS)}
        checksums = body.pop("sha256")
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != checksums[name]:
                raise ValueError(f"{name} is not as it was written")
        vocabularies, weights = (
            json.loads(files[_VOCABULARIES]),
            safetensors.torch.load(files[_WEIGHTS]),
        )
        if version < EXPORT_FORMAT:
            migrate(version, body, vocabularies, weights)
        return Description(**body), Vocabularies(**vocabularies), weights
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder} is damaged ({describe(error)}). Copy or export it again.")
