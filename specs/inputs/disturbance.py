"""A searched signal that is added to a fixed one, such as a recorded drive cycle."""

from typing import Any

import numpy as np

from specs.inputs.channels import Channel
from specs.inputs.schema import Input
from specs.inputs.superposition import add_waveforms, subtract_waveform
from specs.stimulus import Waveform
from specs.trace import Floats


class DisturbanceChannel(Channel):
    """The channel of the disturbance ``entry``. Its waveforms and samples include ``base``."""

    def __init__(self, name: str, entry: Input, stop_time: float, base: Waveform) -> None:
        super().__init__(f"{name}.disturbance", entry, stop_time)
        self.base = base
        self.bounds = (
            float(base.values.min()) + self.domain.low,
            float(base.values.max()) + self.domain.high,
        )

    def decode_waveform(self, coordinates: Floats) -> Waveform:
        return add_waveforms(self.base, super().decode_waveform(coordinates))

    def sample_signal(self, coordinates: Floats, time: Floats) -> Floats:
        return self.base.evaluate_at(time) + super().sample_signal(coordinates, time)

    def fit_waveform(self, waveform: Waveform) -> Floats:
        disturbance = subtract_waveform(waveform, self.base)
        if self.is_piecewise_constant:
            times = np.unique(disturbance.times)
            disturbance = Waveform(times=times, values=disturbance.evaluate_at(times))
        elif self.has_searched_times:  # The last knot is at stop_time even if it is no breakpoint.
            times = np.union1d(
                disturbance.times[disturbance.times < self.stop_time], self.stop_time
            )
            disturbance = Waveform(times=times, values=disturbance.evaluate_at(times), linear=True)
        return super().fit_waveform(disturbance)

    def summarize_waveform(self, waveform: Waveform) -> dict[str, Any]:
        coordinates = self.fit_waveform(waveform)
        disturbance = {
            "times": self.decode_knot_times(coordinates).tolist(),
            "values": self.decode_values(coordinates).tolist(),
        }
        return {**waveform.to_dict(), "disturbance": disturbance}
