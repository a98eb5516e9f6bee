"""The transformer with nothing added."""

from bench.nn.backbone import Transformer
from bench.tasks.backbones import register_backbone


@register_backbone("plain")
class Plain(Transformer):
    """A pre-norm transformer: SASRec at next-item, and the paper's AttnMVP at engagement."""
