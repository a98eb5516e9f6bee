"""An engagement request: one user's history, and any number of items that may be shown next."""

import numpy as np
import torch
from torch import Tensor

from bench.data.knowledge import Knowledge, Sight
from bench.data.prefixes import Groups
from bench.serving.counts import Counts
from bench.serving.network import Network, as_tensors
from bench.serving.request import CallerEvents
from bench.serving.windows import Requests, time_inputs
from bench.tasks.engagement.task import count_features

_IN_ONE_PASS, _ROWS_AT_ONCE = 1024, 256
_TOLERANCE = 5e-6


class Candidates:
    """Its `inputs` are one row: the history's window, and then a step for each item."""

    def __init__(
        self, network: Network, counts: Counts, requests: Requests, shown: CallerEvents, length: int
    ) -> None:
        size, start = int(requests.visible[0]), int(requests.window_starts(0, length)[0])
        self.network, self.history = network, size - start
        events, (offsets, request_offset) = requests.events[:size], requests.utc_offsets()
        # The request is the only event after those that it sees, and each item takes its place.
        micros = np.append(events.micros, requests.now)
        sight = Sight.of(micros, np.array([0, size + 1]), requests.rule)
        steps = np.append(np.arange(start, size), np.full(len(shown), size))
        offsets = np.append(offsets[:size], request_offset)
        arrays = time_inputs(sight.request_times(micros)[steps], offsets[steps])
        arrays["labels"] = np.pad(events.labels, ((0, 1), (0, 0)))[steps]
        arrays["visible"] = (sight.visible[steps].astype(np.int64) - start).clip(min=0)
        for name in ("item", "category", "features"):
            arrays[name] = np.concatenate([getattr(events, name)[start:], getattr(shown, name)])
        if network.model.reads_counts:
            cutoff = Knowledge.of(micros, sight).cutoff
            if requests.now < counts.until:  # it takes the counts as they stand
                cutoff[-1] = counts.until
            excess = np.nan_to_num(events.labels - counts.rates(events.item, cutoff[:-1]))
            rates = counts.rates(arrays["item"], cutoff[steps])
            item, seen = arrays["item"], sight.visible[steps]
            of_user = Groups(np.zeros(size, int)).prefixes(np.zeros_like(seen), seen)
            of_pair = Groups(events.item).prefixes(item, seen * (item > 0))
            arrays["counted"] = count_features(rates, excess, of_user, of_pair)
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
        if last := min(len(self.items), _IN_ONE_PASS) - 1:
            alone = self.network(self.apart(self.items[[last]]))[0]
            if not torch.allclose(together[last], alone, 0, _TOLERANCE):
                parts = map(self.apart, self.items.split(_ROWS_AT_ONCE))
                return torch.cat(list(map(self.network, parts)))
        return together

    def _together(self, items: Tensor) -> Tensor:
        steps = torch.cat([torch.arange(self.history), items])
        inputs = {name: tensor[:, steps] for name, tensor in self.inputs.items()}
        logits: Tensor = self.network.model(self.network.side_by_side(inputs, self.history))
        return logits.sigmoid()
