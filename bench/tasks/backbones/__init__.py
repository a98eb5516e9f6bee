"""Backbones by name. This folder's files are the built-in ones."""

from collections.abc import Callable
from typing import TypeVar

from bench.errors import InputError
from bench.nn.backbone import Backbone
from bench.plugins.registry import Registry

BACKBONES: Registry[type[Backbone]] = Registry("backbone", "backbones", [__name__])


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
