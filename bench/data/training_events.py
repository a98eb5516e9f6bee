"""What an encoding may learn from before training starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.data.spectrum import Spectrum, user_spectrum


@dataclass(frozen=True, eq=False)
class TrainingEvents:
    """The training events and no others, as NumPy arrays sorted by user and time."""

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    """int64 Unix seconds."""
    labels: np.ndarray
    """`[events, labels]`, 0 or 1; it has no columns where the data has no labels."""

    def copy(self) -> "TrainingEvents":
        """For a plug-in, which may then change its arrays without harm to later runs."""
        return TrainingEvents(
            self.user.copy(), self.item.copy(), self.time.copy(), self.labels.copy()
        )

    @cached_property
    def spectrum(self) -> Spectrum:
        """The users' periodograms, summed: of label residuals, or else of activity."""
        return user_spectrum(self.user, self.time, self.labels)
