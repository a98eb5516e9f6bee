"""The transformer with nothing added."""

from bench.model.backbone import register_backbone
from bench.model.transformer import Transformer


@register_backbone("plain")
class Plain(Transformer):
    """A pre-norm transformer: SASRec at next-item, and the paper's AttnMVP at engagement."""
