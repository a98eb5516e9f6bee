"""An engagement request: one user's history, and any number of items that may be shown next."""

import numpy as np
import torch
from torch import Tensor

from bench.clock import DAY, MICRO
from bench.serving.counts import Counts
from bench.serving.network import Network, as_tensors
from bench.serving.request import Events
from bench.serving.windows import Requests, time_inputs
from bench.tasks.engagement.task import count_features

_IN_ONE_PASS, _ROWS_AT_ONCE = 1024, 256
_TOLERANCE = 5e-6


class Showing:
    """Its `inputs` are one row: the history's window, and then a step for each item."""

    def __init__(
        self, network: Network, counts: Counts, requests: Requests, shown: Events, length: int
    ) -> None:
        events, size = requests.events, len(requests.events)
        start = int(requests.window_starts(0, length)[0])
        self.network, self.history = network, size - start
        micros = np.append(events.micros, requests.now)
        latest = requests.latest_seen(micros)
        visible = (
            np.arange(size + 1) if latest is None else events.micros.searchsorted(latest, "right")
        )
        if requests.description.settings.get("time_is") == "end":
            micros = np.where(visible > 0, micros[visible - 1], micros - micros % (DAY * MICRO))
        labels = np.pad(events.labels, ((0, 1), (0, 0)))
        labels[visible[-1] :] = 0
        steps = np.append(np.arange(start, size), np.full(len(shown), size))
        arrays = time_inputs(micros[steps], np.concatenate(requests.utc_offsets())[steps])
        arrays |= {"labels": labels[steps], "visible": (visible[steps] - start).clip(min=0)}
        for name in ("item", "category", "features"):
            arrays[name] = np.concatenate([getattr(events, name)[start:], getattr(shown, name)])
        if network.model.reads_counts:
            cutoff = micros - requests.delay
            if requests.now < counts.until:  # it takes the counts as they stand
                cutoff[-1] = counts.until
            excess = np.nan_to_num(labels[:-1] - counts.rates(events.item, cutoff[:-1]))
            rates = counts.rates(arrays["item"], cutoff[steps])
            arrays["counted"] = _counted(arrays["item"], rates, visible[steps], events.item, excess)
        self.inputs = as_tensors({name: array[None] for name, array in arrays.items()})
        self.items = torch.arange(self.history, len(steps))

    def apart(self, items: Tensor) -> dict[str, Tensor]:
        """A row for each of these steps, with a copy of the history."""
        steps = torch.cat([torch.arange(self.history).expand(len(items), -1), items[:, None]], 1)
        return {name: tensor[0, steps] for name, tensor in self.inputs.items()}

    def probabilities(self) -> Tensor:
        """`[items, labels]`."""
        together = torch.cat([self._together(items) for items in self.items.split(_IN_ONE_PASS)])
        # An encoding that adds up over steps would let one item change the next one's answer.
        last = min(len(self.items), _IN_ONE_PASS) - 1
        if not last or torch.allclose(
            together[last], self.network(self.apart(self.items[[last]]))[0], 0, _TOLERANCE
        ):
            return together
        return torch.cat(
            [self.network(self.apart(part)) for part in self.items.split(_ROWS_AT_ONCE)]
        )

    def _together(self, items: Tensor) -> Tensor:
        steps = torch.cat([torch.arange(self.history), items])
        inputs = {name: tensor[:, steps] for name, tensor in self.inputs.items()}
        logits: Tensor = self.network.model(self.network.side_by_side(inputs, self.history))
        return logits.sigmoid()


def _counted(
    shown: np.ndarray, rates: np.ndarray, visible: np.ndarray, item: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """For events of the items `shown`, each of which sees so many of the history's."""
    size, before = len(item) + 1, np.zeros((1, excess.shape[1]))
    totals = np.vstack([before, excess.cumsum(0)])
    order = item.argsort(kind="stable")
    keys, pair_totals = item[order] * size + order, np.vstack([before, excess[order].cumsum(0)])
    first, end = (keys.searchsorted(shown * size + seen) for seen in (0, visible * (shown > 0)))
    of_pair = (end - first)[:, None], pair_totals[end] - pair_totals[first]
    return count_features(rates, (visible[:, None], totals[visible]), of_pair)
