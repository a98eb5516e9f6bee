"""Clockwise: a benchmark for positional and temporal encodings in sequence recommenders.

The names in `__all__` are the public API. Each is imported at its first use, so that
`import bench` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.checking.conformance import check_encoding
    from bench.data.clock import DAY
    from bench.data.dataset import (
        Dataset,
        Download,
        WheelCopy,
        register_dataset,
        register_layout,
        text_lines,
    )
    from bench.data.training_events import TrainingEvents
    from bench.errors import InputError, NotApplicable
    from bench.model.attention import Attention
    from bench.model.backbone import Architecture, Backbone, backbone_class, register_backbone
    from bench.model.chain import run_layers
    from bench.model.declared_bias import BiasForm, DeclaredBias
    from bench.model.encoding import Choice, Encoding, Range, SearchSpace, rope_frequencies
    from bench.model.layer import Layer
    from bench.model.layers import Sine
    from bench.model.registry import create_encoding, encoding_class, register_encoding
    from bench.model.rotation import rotate
    from bench.model.tokens import Dims, Tokens
    from bench.serving.model import ExportedModel, load_model
    from bench.tasks.metrics import Measure, register_metric
    from bench.tasks.rival import Events, Rival, register_rival
    from bench.workflow.api import RunsFailed, ablate, advise, run, tune
    from bench.workflow.results import Results, open_results

__version__ = "0.1.0"

__all__ = [
    "DAY",
    "Architecture",
    "Attention",
    "Backbone",
    "BiasForm",
    "Choice",
    "Dataset",
    "DeclaredBias",
    "Dims",
    "Download",
    "Encoding",
    "Events",
    "ExportedModel",
    "InputError",
    "Layer",
    "Measure",
    "NotApplicable",
    "Range",
    "Results",
    "Rival",
    "RunsFailed",
    "SearchSpace",
    "Sine",
    "Tokens",
    "TrainingEvents",
    "WheelCopy",
    "ablate",
    "advise",
    "backbone_class",
    "check_encoding",
    "create_encoding",
    "encoding_class",
    "load_model",
    "open_results",
    "register_backbone",
    "register_dataset",
    "register_encoding",
    "register_layout",
    "register_metric",
    "register_rival",
    "rope_frequencies",
    "rotate",
    "run",
    "run_layers",
    "text_lines",
    "tune",
]

_HOMES = {
    "checking.conformance": "check_encoding",
    "data.clock": "DAY",
    "data.dataset": "Dataset Download WheelCopy register_dataset register_layout text_lines",
    "data.training_events": "TrainingEvents",
    "errors": "InputError NotApplicable",
    "model.attention": "Attention",
    "model.backbone": "Architecture Backbone backbone_class register_backbone",
    "model.encoding": "Choice Encoding Range SearchSpace rope_frequencies",
    "model.declared_bias": "BiasForm DeclaredBias",
    "model.chain": "run_layers",
    "model.layer": "Layer",
    "model.layers": "Sine",
    "model.registry": "create_encoding encoding_class register_encoding",
    "model.rotation": "rotate",
    "model.tokens": "Dims Tokens",
    "serving.model": "ExportedModel load_model",
    "tasks.metrics": "Measure register_metric",
    "tasks.rival": "Events Rival register_rival",
    "workflow.api": "RunsFailed ablate advise run tune",
    "workflow.results": "Results open_results",
}

if not TYPE_CHECKING:  # type checkers would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"bench.{home}"), name)
        raise AttributeError(f"module 'bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
