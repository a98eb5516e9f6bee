"""Clockwise: a benchmark for positional and temporal encodings in sequence recommenders.

The names in `__all__` are the public API. Each is imported at its first use, so that
`import bench` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.analysis.conformance import check_encoding
    from bench.data.clock import DAY
    from bench.data.dataset import Dataset, Download, WheelCopy, register_dataset, text_lines
    from bench.data.training_events import TrainingEvents
    from bench.errors import InputError, NotApplicable
    from bench.model.encoding import Choice, Encoding, Range, SearchSpace, rope_frequencies
    from bench.model.registry import create_encoding, encoding_class, register_encoding
    from bench.model.rotation import rotate
    from bench.model.tokens import Dims, Tokens
    from bench.workflow.api import RunsFailed, run

__version__ = "0.1.0"

__all__ = [
    "DAY",
    "Choice",
    "Dataset",
    "Dims",
    "Download",
    "Encoding",
    "InputError",
    "NotApplicable",
    "Range",
    "RunsFailed",
    "SearchSpace",
    "Tokens",
    "TrainingEvents",
    "WheelCopy",
    "check_encoding",
    "create_encoding",
    "encoding_class",
    "register_dataset",
    "register_encoding",
    "rope_frequencies",
    "rotate",
    "run",
    "text_lines",
]

_HOMES = {
    "analysis.conformance": "check_encoding",
    "data.clock": "DAY",
    "data.dataset": "Dataset Download WheelCopy register_dataset text_lines",
    "data.training_events": "TrainingEvents",
    "errors": "InputError NotApplicable",
    "model.encoding": "Choice Encoding Range SearchSpace rope_frequencies",
    "model.registry": "create_encoding encoding_class register_encoding",
    "model.rotation": "rotate",
    "model.tokens": "Dims Tokens",
    "workflow.api": "RunsFailed run",
}

if not TYPE_CHECKING:  # type checkers would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"bench.{home}"), name)
        raise AttributeError(f"module 'bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
