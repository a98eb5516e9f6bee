"""A Clockwise encoding inside the SASRec of RecTools 0.19, measured through its own `recommend`.

    pip install -r benchmarks/rectools.txt && pip install --no-deps .
    python examples/rectools_sasrec.py events.csv fade-rope-gap

The file's first columns are the user, the item and the time. Each user's last event is the test.
With `positions` in place of an encoding, the model is RecTools' own.
"""

import argparse
import json

import numpy as np
import pandas as pd
import pytorch_lightning
import torch
from rectools.dataset import Dataset
from rectools.dataset.context import get_context
from rectools.models import SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule
from rectools.models.nn.transformers.sasrec import SASRecTransformerLayers
from torch.nn.functional import dropout, linear

import bench

LENGTH = 50


class TimedLayers(SASRecTransformerLayers):
    """RecTools' own SASRec blocks and weights, with their logits from `bench.Attention`."""

    def __init__(self, n_blocks, n_factors, n_heads, dropout_rate, name, origin, span):
        super().__init__(n_blocks, n_factors, n_heads, dropout_rate)
        dims = bench.Dims(
            n_factors,
            n_heads,
            layers=n_blocks,
            max_length=LENGTH,
            time_origin=origin,
            time_span=span,
        )
        self.encoding = bench.create_encoding(name, dims)

    def forward(self, seqs, timeline_mask, attn_mask, key_padding_mask, batch):
        """Return the `[B, LENGTH, n_factors]` states of `seqs`, which are padded on the left."""
        # RecTools pads on the left, and Clockwise on the right.
        padding = (~timeline_mask).sum(1)
        steps = torch.arange(LENGTH + 1)
        times = batch["unix_ts"].gather(1, (steps + padding).clamp(max=LENGTH))
        x = seqs.take_along_dim(((steps[:-1] + padding) % LENGTH)[..., None], dim=1)
        # An event is a key at its own time, and a query at that of the event to predict.
        key = bench.Tokens.from_times(times[:, :-1], self.encoding.dims)
        query = bench.Tokens.from_times(times[:, 1:], self.encoding.dims, one_ahead=True)
        attention = bench.Attention(self.encoding, query, key, strict=False)
        x = attention.embed(x)
        for index, block in enumerate(self.transformer_blocks):
            x = self.run_block(block, index, attention, x)
        x = x.take_along_dim(((steps[:-1] - padding) % LENGTH)[..., None], dim=1)
        return self.last_layernorm(x * timeline_mask)

    def run_block(self, block, index, attention, x):
        """Return the output of one of RecTools' blocks, with its logits from `attention`."""
        own = block.multi_head_attn
        state = block.q_layer_norm(x)
        q_weight, k_weight, v_weight = own.in_proj_weight.chunk(3)
        q_bias, k_bias, v_bias = own.in_proj_bias.chunk(3)
        q = linear(state, q_weight, q_bias).unflatten(-1, (own.num_heads, -1))
        k = linear(x, k_weight, k_bias).unflatten(-1, (own.num_heads, -1))
        v = linear(x, v_weight, v_bias).unflatten(-1, (own.num_heads, -1))
        weights = attention.logits(index, q, k, x=state).softmax(-1)
        mixed = dropout(weights, own.dropout, self.training) @ v.transpose(1, 2)
        x = block.ff_layer_norm(state + own.out_proj(mixed.transpose(1, 2).flatten(2)))
        return x + block.dropout(block.feed_forward(x))


class KeepsTheEncoding(TransformerLightningModule):
    """A training module that keeps the encoding's initial weights.

    RecTools initialises every matrix again when training starts, which would erase them.
    """

    def on_train_start(self):
        encoding = self.torch_model.transformer_layers.encoding
        initial = {name: value.clone() for name, value in encoding.state_dict().items()}
        super().on_train_start()
        encoding.load_state_dict(initial)


class TimedSASRec(SASRecModel):
    """A SASRec model whose `recommend` is given the time of each request."""

    # Without this, `recommend` drops the request's time and the user's latest item.
    require_recommend_context = True


def model_for(name, training, epochs):
    """Return an untrained SASRec with the named encoding, or RecTools' own for `positions`."""

    def trainer():
        return pytorch_lightning.Trainer(
            max_epochs=epochs,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )

    sizes = {
        "n_factors": 64,
        "n_heads": 2,
        "session_max_len": LENGTH,
        "batch_size": 32,
        "lr": 0.003,
    }
    if name == "positions":
        return SASRecModel(**sizes, get_trainer_func=trainer)
    first, last = (int(time.timestamp()) for time in training.datetime.agg(["min", "max"]))
    return TimedSASRec(
        **sizes,
        get_trainer_func=trainer,
        use_pos_emb=False,
        transformer_layers_type=TimedLayers,
        transformer_layers_kwargs={"name": name, "origin": first, "span": last - first},
        data_preparator_kwargs={"add_unix_ts": True},
        lightning_module_type=KeepsTheEncoding,
    )


def read_events(path):
    """Return the distinct events of a CSV file, with RecTools' column names, sorted by time."""
    events = pd.read_csv(path, header=0, usecols=[0, 1, 2], names=["user", "item", "time"])
    events = events.drop_duplicates()
    time = pd.to_datetime(events.time, unit="s" if events.time.dtype.kind in "if" else None)
    events = pd.DataFrame({"user_id": events.user, "item_id": events["item"], "datetime": time})
    return events.assign(weight=1.0).sort_values("datetime", kind="stable")


def hold_out_last(events):
    """Return the training events and the test events: the last of each user who has a history."""
    is_last = events.datetime == events.groupby("user_id").datetime.transform("max")
    training = events[~is_last]
    test = events[is_last].drop_duplicates("user_id")
    return training, test[test.user_id.isin(training.user_id)]


def main(path, encoding, seed, epochs):
    """Train SASRec with the encoding, and print its NDCG@10 on each user's last event as JSON."""
    pytorch_lightning.seed_everything(seed, verbose=False)
    training, test = hold_out_last(read_events(path))
    dataset = Dataset.construct(training)
    model = model_for(encoding, training, epochs)
    model.fit(dataset)
    context = get_context(test) if model.require_recommend_context else None
    lists = model.recommend(test.user_id.to_numpy(), dataset, 10, False, context=context)
    ranks = lists.merge(test, on=["user_id", "item_id"])["rank"]
    ndcg = float((1 / np.log2(ranks + 1)).sum() / len(test))
    print(json.dumps({"encoding": encoding, "seed": seed, "users": len(test), "ndcg_at_10": ndcg}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("path")
    parser.add_argument("encoding")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=15)
    main(**vars(parser.parse_args()))
