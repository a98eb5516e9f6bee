"""Metrics of next-item, from each target's rank in the catalogue: 1 for the top."""

import numpy as np

from bench.tasks.metric import register_metric


@register_metric("ndcg_at_k", task="next-item", lower_is_better=False, title="NDCG@k")
def ndcg(ranks: np.ndarray, k: int) -> np.ndarray:
    """Normalised discounted cumulative gain: 1 / log₂(1 + rank) within the top k, else 0."""
    gain: np.ndarray = (ranks <= k) / np.log2(ranks + 1.0)
    return gain


@register_metric("hr_at_k", task="next-item", lower_is_better=False, title="HR@k")
def hit_rate(ranks: np.ndarray, k: int) -> np.ndarray:
    """Hit rate: the share of targets within the top k."""
    return ranks <= k


@register_metric("recall_at_k", task="next-item", lower_is_better=False, title="Recall@k")
def recall(ranks: np.ndarray, k: int) -> np.ndarray:
    """The hit rate under its other name, since each request has one right item."""
    return ranks <= k


@register_metric("mrr", task="next-item", lower_is_better=False, title="MRR")
def reciprocal_rank(ranks: np.ndarray) -> np.ndarray:
    """Mean reciprocal rank."""
    reciprocal: np.ndarray = 1 / ranks
    return reciprocal
