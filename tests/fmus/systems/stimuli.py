"""A short notation for the stimuli of tests."""

import numpy as np

from specs.stimulus import Stimulus, Waveform


def create_stimulus(inputs=None, parameters=None):
    """``inputs`` maps a name to a constant, or to the (time, value) pairs of its steps."""
    waveforms = {}
    for name, steps in (inputs or {}).items():
        times, values = np.array(steps if isinstance(steps, list) else [(0, steps)], float).T
        waveforms[name] = Waveform(times=times, values=values)
    return Stimulus(inputs=waveforms, parameters=parameters or {})
