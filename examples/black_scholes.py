"""Black-Scholes prices of European calls and puts: one pass where NumPy makes over twenty."""

import math

import numpy as np

import cuops
from cuops.backends import get_backend


@cuops.fuse
def normal_cdf(x):
    return 0.5 * cuops.erfc(-x / math.sqrt(2))


@cuops.fuse
def prices(spot, strike, years, rate, volatility):
    spread = volatility * cuops.sqrt(years)
    d1 = (cuops.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * cuops.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def prices_in_numpy(spot, strike, years, rate, volatility):
    def cdf(x):
        return 0.5 * np.vectorize(math.erfc)(-x / math.sqrt(2))

    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    return spot * cdf(d1) - discounted * cdf(d2), discounted * cdf(-d2) - spot * cdf(-d1)


def main(backend):
    rng = np.random.default_rng(0)
    options = [rng.uniform(low, high, 20_000) for low, high in ((5, 30), (1, 100), (0.25, 10))]
    ours = prices(*map(backend.to_device, options), rate=0.02, volatility=0.3)
    for actual, expected in zip(ours, prices_in_numpy(*options, rate=0.02, volatility=0.3), strict=True):
        np.testing.assert_allclose(backend.to_host(actual), expected, rtol=1e-12, atol=1e-12)
    print(f"Black-Scholes on {backend.device.name}: agrees with NumPy")


if __name__ == "__main__":
    main(get_backend())
