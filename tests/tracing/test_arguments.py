"""Containers, methods and static arguments."""

import collections
import gc
import pickle
import weakref

import numpy as np
import pytest

import cuops

State = collections.namedtuple("State", "position speed")


def test_tuples_lists_and_dicts(device):
    @cuops.fuse
    def step(state, forces, settings):
        speed = state.speed + sum(forces) * settings["dt"]
        return {"state": State(state.position + speed, speed), "rest": [forces[0], (), settings["name"]]}

    x = device.array(np.arange(3.0))
    for count in (1, 2):
        result = step(State(x, x), [x] * count, {"dt": 0.5, "name": "a"})
        assert device.host(result["state"].position).tolist() == [0, 2 + count / 2, 4 + count]
        assert result["rest"][0] is x
        assert result["rest"][1:] == [(), "a"]


def test_tensors_in_containers():
    torch = pytest.importorskip("torch")
    result = cuops.fuse(lambda pair, dtype: {"sum": (pair[0] + pair[1]).astype(dtype)})([torch.ones(2)] * 2, torch.int8)
    assert torch.equal(result["sum"], torch.full((2,), 2, dtype=torch.int8))


def test_a_bad_item_is_named():
    with pytest.raises(TypeError, match=r"state\['b'\]\[1\] must be a CuPy array"):
        cuops.fuse(lambda state: None)({"a": 1, "b": [2, object()]})
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than"):
        cuops.fuse(lambda state: None)(endless)


def test_replacing_an_item_is_refused():
    @cuops.fuse
    def step(state, in_place):
        state["x"] += 1
        if not in_place:
            state["x"] = state["x"] * 2

    state = {"x": np.zeros(2)}
    step(state, True)
    with pytest.raises(TypeError, match="replaces an item or an attribute"):
        step(state, False)
    assert state["x"].tolist() == [1, 1]


@cuops.fuse(static=("steps", "sign"))
def halved(x, steps, *, sign=1.0):
    for _ in range(steps):
        x = x / 2
    return x * sign


def test_static_numbers():
    x = np.full(1, 8.0)
    assert [halved(x, 1), halved(x, 3), halved(x, steps=2), pickle.loads(pickle.dumps(halved))(x, 1)] == [4, 1, 2, 4]
    assert [np.signbit(halved(x, 0, sign=zero)) for zero in (0.0, -0.0)] == [False, True]
    with pytest.raises(TypeError, match="steps is static, so it must be a number"):
        halved(x, x)
    with pytest.raises(ValueError, match="static names step, but the parameters are x, steps"):
        cuops.fuse(static="step")(halved.function)


class Layer:
    def __init__(self, weight):
        self.weight, self.gain, self.traces = weight, 1.0, []

    def scaled(self, x):
        return x * self.weight * self.gain

    @cuops.fuse
    def forward(self, x):
        self.traces.append(1)
        self.weight += 1
        return self.scaled(x)

    @cuops.fuse
    def replace(self, x):
        self.weight = x * 2

    negated = cuops.fuse(lambda x: -x)


def test_a_method_sees_its_objects_arrays_and_numbers(device):
    x, first, second = device.array(np.ones(1)), Layer(device.array(np.zeros(1))), Layer(device.array(np.full(1, 5.0)))
    results = [first.forward(x), first.forward(x), second.forward(x)]
    first.weight = device.array(np.full(1, 9.0))
    results.append(Layer.forward(first, x))
    assert first.traces == [1]
    first.gain = 2.0
    assert [device.host(result).item() for result in (*results, first.forward(x), first.negated(x))] == [
        1,
        2,
        6,
        10,
        22,
        -1,
    ]
    assert cuops.explain(first.forward, x).kernel


def test_a_method_cannot_rebind_an_array_and_keeps_no_object_alive():
    layer = Layer(weight := np.ones(1))
    layer.forward(weight.copy())
    with pytest.raises(TypeError, match=r"self.x\[...\] = y"):
        layer.replace(weight)
    assert layer.weight is weight
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None
