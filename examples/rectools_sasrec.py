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
    """RecTools' own blocks and weights, with their logits from `bench.Attention`."""

    def __init__(self, n_blocks, n_factors, n_heads, dropout_rate, name, origin, span):
        super().__init__(n_blocks, n_factors, n_heads, dropout_rate)
        sizes = {"layers": n_blocks, "max_length": LENGTH, "time_origin": origin, "time_span": span}
        self.encoding = bench.create_encoding(name, bench.Dims(n_factors, n_heads, **sizes))

    def forward(self, seqs, timeline_mask, attn_mask, key_padding_mask, batch):
        # RecTools pads on the left, and Clockwise on the right.
        padding, steps = (~timeline_mask).sum(1), torch.arange(LENGTH + 1)
        times = batch["unix_ts"].gather(1, (steps + padding).clamp(max=LENGTH))
        x = seqs.take_along_dim(((steps[:-1] + padding) % LENGTH)[..., None], dim=1)
        # An event is a key at its own time, and a query at that of the event to predict.
        key = bench.Tokens.from_times(times[:, :-1], self.encoding.dims)
        query = bench.Tokens.from_times(times[:, 1:], self.encoding.dims, one_ahead=True)
        attention = bench.Attention(self.encoding, query, key, strict=False)
        x = attention.embed(x)
        for index, block in enumerate(self.transformer_blocks):
            own, state = block.multi_head_attn, block.q_layer_norm(x)
            parts = (state, x, x), own.in_proj_weight.chunk(3), own.in_proj_bias.chunk(3)
            q, k, v = (y.unflatten(-1, (own.num_heads, -1)) for y in map(linear, *parts))
            weights = attention.logits(index, q, k, x=state).softmax(-1)
            mixed = dropout(weights, own.dropout, self.training) @ v.transpose(1, 2)
            x = block.ff_layer_norm(state + own.out_proj(mixed.transpose(1, 2).flatten(2)))
            x = x + block.dropout(block.feed_forward(x))
        x = x.take_along_dim(((steps[:-1] - padding) % LENGTH)[..., None], dim=1)
        return self.last_layernorm(x * timeline_mask)


class KeepsTheEncoding(TransformerLightningModule):
    """RecTools sets every matrix afresh when training starts, which would erase the encoding's."""

    def on_train_start(self):
        encoding = self.torch_model.transformer_layers.encoding
        initial = {name: value.clone() for name, value in encoding.state_dict().items()}
        super().on_train_start()
        encoding.load_state_dict(initial)


class TimedSASRec(SASRecModel):
    # Otherwise `recommend` drops the request's time, and the user's latest item.
    require_recommend_context = True


def model_for(name, training, epochs):
    def trainer():
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return pytorch_lightning.Trainer(max_epochs=epochs, enable_model_summary=False, **quiet)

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


def main(path, encoding, seed, epochs):
    pytorch_lightning.seed_everything(seed, verbose=False)
    events = pd.read_csv(path, header=0, usecols=[0, 1, 2], names=["user", "item", "time"])
    events = events.drop_duplicates()
    time = pd.to_datetime(events.time, unit="s" if events.time.dtype.kind in "if" else None)
    events = pd.DataFrame({"user_id": events.user, "item_id": events["item"], "datetime": time})
    events = events.assign(weight=1.0).sort_values("datetime", kind="stable")
    is_last = events.datetime == events.groupby("user_id").datetime.transform("max")
    training, test = events[~is_last], events[is_last].drop_duplicates("user_id")
    test = test[test.user_id.isin(training.user_id)]

    dataset, model = Dataset.construct(training), model_for(encoding, training, epochs)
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
