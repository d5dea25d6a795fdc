"""The rates of the cost model, which makes the choices that were not tuned, as they were measured on a device."""

import functools

from cuops.autotune import cache
from cuops.backends import Device
from cuops.backends.rates import Rates, estimated_rates
from cuops.kernels import TuningKey

# A rate that is further than this from what the properties give comes from a damaged file.
_MOST_DEVIATION = 1000


def key_of(rate: str) -> TuningKey:
    return TuningKey("rate", rate, "", "any", 0)


def rates_of(device: Device) -> Rates:
    """Those that `cuops tune` has measured, here or for a shipped file, and otherwise estimates."""
    return _rates_of(device, cache.generation())


@functools.lru_cache(maxsize=16)
def _rates_of(device: Device, generation: int) -> Rates:
    rates = estimated_rates(device)._asdict()
    for name, estimate in rates.items():
        measured = (entry.seconds for entry in cache.entries_for(device, key_of(name)))
        rates[name] = next((s for s in measured if 1 / _MOST_DEVIATION < s / estimate < _MOST_DEVIATION), estimate)
    return Rates(**rates)
