"""The base class of every backbone, and their registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from bench.errors import InputError
from bench.model.attention import Attention
from bench.plugins.registry import Registry


@dataclass(frozen=True)
class Architecture:
    """The sizes that a backbone is built to."""

    width: int
    heads: int
    layers: int
    feed_forward: int
    """The width of a feed-forward layer."""
    dropout: float = 0.0
    residual_scale: float = 1.0
    attention_scale: float = 0.0
    """What multiplies query-key products; 0 for the usual 1/√head."""
    head_widths: tuple[int, ...] = (64,)
    """Hidden layers of the engagement head."""
    max_length: int = 50
    has_actions: bool = False
    """True at engagement, where `forward` is given actions and an event does not see itself."""


class Backbone(nn.Module):
    """The layers between the item embeddings and a task's head."""

    task_models: ClassVar[Mapping[str, Any]] = {}
    """For built-in backbones: by task, the model to stand in, in place of the task's own."""

    patience_steps: ClassVar[int] = 0
    """Training waits at least this many steps for an improvement, however short an epoch is."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor, attention: Attention, actions: Tensor | None = None) -> Tensor:
        """`[B, S, width]` states, from inputs of that shape.

        Events may meet only through `attention`, which applies the encoding and hides what an
        event may not see. `actions` hold the labels, so they may enter only its values.
        """
        raise NotImplementedError("a backbone needs a `forward`")


BACKBONES: Registry[type[Backbone]] = Registry("backbone", "backbones")

BackboneClass = TypeVar("BackboneClass", bound=type[Backbone])


def register_backbone(name: str) -> Callable[[BackboneClass], BackboneClass]:
    """Class decorator that offers a backbone under `name`."""
    if not isinstance(name, str):
        raise InputError('register_backbone needs a name: write @register_backbone("my-name").')

    def register(cls: BackboneClass) -> BackboneClass:
        if not (isinstance(cls, type) and issubclass(cls, Backbone)):
            raise InputError(f"The backbone {name!r} must be a subclass of bench.Backbone.")
        BACKBONES.add(name, cls)
        return cls

    return register


def backbone_class(name: str) -> type[Backbone]:
    """The class registered as `name`, for instance to derive a variant from."""
    return BACKBONES.get(name)
