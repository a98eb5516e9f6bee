"""An exported model's network as `model.onnx`."""

import importlib.util
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.errors import InputError, describe
from bench.serving.network import Network

_TOLERANCE = 1e-4


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("--onnx needs more packages: pip install 'clockwise-bench[onnx]'.")


def write_onnx(
    network: Network, example: dict[str, Tensor], trial: dict[str, Tensor], path: Path
) -> None:
    """It is traced on `example`, and refused unless it agrees with PyTorch on `trial`."""
    import onnxruntime

    sizes = {name: dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for name in example}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                network,
                kwargs={"inputs": example},
                dynamic_shapes={"inputs": sizes},
                input_names=list(example),
                output_names=["output"],
                dynamo=True,
                verbose=False,
            )
            assert program
            _drop_stack_traces(program)
            program.save(path)
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            (found,) = session.run(None, {name: each.numpy() for name, each in trial.items()})
            wanted = network(trial).numpy()
        if not np.allclose(found, wanted, rtol=_TOLERANCE, atol=_TOLERANCE):
            raise ValueError("ONNX Runtime gives other scores than PyTorch")
    except Exception as error:  # the exporter and the runtime each have many kinds
        raise InputError(
            f"This model cannot become ONNX ({describe(error)[:200]}). Export it without --onnx."
        ) from error


def _drop_stack_traces(program: torch.onnx.ONNXProgram) -> None:
    """They hold the paths of this machine."""
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
