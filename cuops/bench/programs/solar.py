"""Tasks of pvlib. A year has 525,600 minutes."""

import numpy as np

from cuops.backends import Array
from cuops.bench.programs.program import Call, Inputs, WholeProgram, call, tasks_of

PROGRAMS: list[WholeProgram] = []
pvlib = tasks_of("pvlib", PROGRAMS)


def _sun(make: Inputs, n: int) -> tuple[Array, Array]:
    """Its zenith and azimuth in degrees, minute by minute, by day and by night."""
    turn = np.arange(n) / 1440 % 1
    return make.array(85 + 60 * np.cos(2 * np.pi * turn)), make.array(360 * turn)


@pvlib(test=3000, cpu=262_800, is_formula=True)
def perez_sky(make: Inputs, n: int) -> Call:
    diffuse, direct, airmass = (
        make.uniform(n, low=20, high=300),
        make.uniform(n, high=900),
        make.uniform(n, low=1, high=9),
    )
    return call("pvlib.irradiance:perez", 30, 180, diffuse, direct, 1367.0, *_sun(make, n), airmass)


@pvlib(test=3000, cpu=8760, is_formula=True)
def solar_position(make: Inputs, n: int) -> Call:
    return call("pvlib.spa:solar_position", 1.7e9 + 3600.0 * np.arange(n), 40.0, -105.0, 1600, 840, 12, 69.0, 0.5667)


@pvlib(test=3000, cpu=26_280, is_formula=True)
def maximum_power(make: Inputs, n: int) -> Call:
    current, shunt = make.uniform(n, low=1, high=9), make.uniform(n, low=200, high=900)
    return call("pvlib.singlediode:bishop88_mpp", current, 2e-10, 0.3, shunt, make.uniform(n, low=1.5, high=1.8))


@pvlib(test=3000, cpu=262_800, is_formula=True)
def tracker(make: Inputs, n: int) -> Call:
    return call("pvlib.tracking:singleaxis", *_sun(make, n), axis_azimuth=180, max_angle=60)
