"""An exported model's files: JSON and safetensors, and nothing that runs when it is read."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from bench.errors import InputError, describe
from bench.records.setup import without_retired

EXPORT_FORMAT = 2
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
    sees_tied_labels: bool = False
    """Whether an event is shown the labels of its own second, as format 1 allowed."""


@dataclass(frozen=True)
class Vocabularies:
    """Item i and category i are numbered i + 1; 0 is for one that training has not seen."""

    items: list[str]
    item_categories: list[int]
    item_counts: list[int]
    item_rates: list[list[float]]
    """Of each label, with the unknown item's first."""
    categories: list[str]
    labels: dict[str, dict[str, Any]]
    features: list[dict[str, Any]]
    scalings: list[dict[str, Any]]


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
        if version == 1:
            body["settings"], retired = without_retired(body["settings"])
            body["sees_tied_labels"] = "tied_labels" in dict(retired)
            body["plugins"] = dict.fromkeys(body["plugins"], "")  # its hashes compare with none
        files = {name: (folder / name).read_bytes() for name in (_VOCABULARIES, _WEIGHTS)}
        checksums = body.pop("sha256")
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != checksums[name]:
                raise ValueError(f"{name} is not as it was written")
        vocabularies = Vocabularies(**json.loads(files[_VOCABULARIES]))
        return Description(**body), vocabularies, safetensors.torch.load(files[_WEIGHTS])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder} is damaged ({describe(error)}). Copy or export it again.")
