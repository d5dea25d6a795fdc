"""What a fused function reads from outside its arguments is never stale. The oracle is the plain function."""

import configparser
import functools
import gc
import textwrap
import threading
import time
import types
import weakref

import numpy as np
import pytest

import cuops
from cuops.backends import get_backend

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, itertools, logging, math, operator, os, random
import configparser, contextvars, sys, threading, types, typing, warnings, weakref
import numpy as np
import cuops

class Box:
    scale = 2.0
    def __init__(self, **attributes): vars(self).update(attributes)
    def rate_now(self): return self.rate
    @property
    def doubled(self): return 2 * self.rate
    @property
    def noise(self): return rng.random()
    def __call__(self, x): return x * self.rate
    def __rmul__(self, number): return number * RATE

class Child(Box):
    def rate_now(self): return super().rate_now() * super().scale

@dataclasses.dataclass(slots=True)
class Record:
    rate: float = 2.0

class Mode(enum.Enum):
    SLOW, FAST = 1, 2

RATE, rng, order = 2.0, np.random.default_rng(0), [1.0, 2.0, 3.0]
box, child, record = Box(rate=2.0, inner=Box(rate=2.0), mode=Mode.SLOW), Child(rate=2.0), Record()
config, layers = {"rate": 2.0, "deep": {"rates": [2.0]}}, [Box(rate=2.0), Box(rate=3.0)]
table, huge, zero_d = np.full(1000, 2.0), np.full(1 << 18, 2.0), np.array(2.0)
helpers = types.ModuleType("helpers")
exec("RATE = 2.0\\ndef scale(x): return x * RATE", vars(helpers))

def scaled(x, source=box): return x * source.rate
def rates():
    for layer in layers: yield layer.rate
"""

# A body of `x`, and what is done to the outside between calls, in which `n` counts them.
CHANGED_BETWEEN_CALLS = [
    ("x * RATE", "RATE = n"),
    ("x * box.rate", "box.rate = n"),
    ("x * box.inner.rate", "box.inner = Box(rate=n)"),
    ("x * record.rate", "record.rate = n"),
    ("x * config['rate']", "config['rate'] = n"),
    ("x * config['deep']['rates'][-1]", "config['deep']['rates'].append(n)"),
    ("x * config.get('gain', 7.0)", "config['gain'] = n"),
    ("x * (1.0 if 'gain' in config else 7.0)", "config['gain'] = n"),
    ("try: return x * config['gain']\nexcept KeyError: return x * 7.0", "config['gain'] = n"),
    ("x * getattr(box, 'ra' + 'te')", "box.rate = n"),
    ("x * getattr(box, 'gain', 7.0) * hasattr(box, 'gain')", "box.gain = n"),
    ("x * vars(box)['rate']", "box.rate = n"),
    ("x * table[3]", "table[3] = n"),
    ("x * huge[3]", "huge[3] = n"),
    ("x * table[7, ...]", "table[7] = n"),
    ("x * (zero_d + 1)", "zero_d[...] = n"),
    ("x * table[2:5].max()", "table[3] = n"),
    ("x * np.mean(table)", "table[999] = n"),
    ("x * float(huge.sum())", "huge[-1] = n"),
    ("x * sum(row for row in [table])[3]", "table[3] = n"),
    ("x * sum(map(lambda name: globals()[name], ['table']))[3]", "table[3] = n"),
    ("x * sum(map(lambda _: table, [0]))[3]", "table[3] = n"),
    ("x * len(order)", "order.append(n)"),
    ("x * math.hypot(*order)", "order[0] = n"),
    ("a, b, c = order\nreturn x * b", "order[1] = n"),
    ("x * 2.0 if order else x * 7.0", "order.clear()"),
    ("for layer in layers: x = layer(x)\nreturn x", "layers[1].rate = n"),
    ("for i, layer in enumerate(layers): x = x * layer.rate + i\nreturn x", "layers.append(Box(rate=n))"),
    ("x * sum([layer.rate for layer in layers])", "layers[0].rate = n"),
    ("x * sum(rates())", "layers[0].rate = n"),
    ("x * max(layers, key=lambda layer: layer.rate).rate", "layers[0].rate = n"),
    ("x * sum(map(operator.attrgetter('rate'), layers))", "layers[0].rate = n"),
    ("functools.reduce(lambda y, f: f(y), layers, x)", "layers[0].rate = n"),
    ("(lambda rate, **_: x * rate)(**config)", "config['rate'] = n"),
    ("scaled(*[x], **{'source': record})", "record.rate = n"),
    ("scaled(x)", "box.rate = n"),
    ("functools.partial(scaled, source=child)(x)", "child.rate = n"),
    ("cuops.fuse(scaled)(x) + cuops.jit(scaled)(x)", "box.rate = n"),
    ("cuops.tile.unary_map(scaled, x)", "box.rate = n"),
    ("x * box.rate_now()", "box.rate = n"),
    ("x * box.rate_now()", "box.rate_now = lambda n=n: n"),
    ("x * box.doubled", "box.rate = n"),
    ("x * (3 * box)", "RATE = n"),
    ("x * child.rate_now()", "Box.scale = n"),
    ("x * Box().scale", "Box.scale = n"),
    ("x * type(child).scale", "Box.scale = n"),
    ("x * dataclasses.replace(record).rate * dataclasses.astuple(record)[0]", "record.rate = n"),
    ("x * copy.deepcopy(config)['rate']", "config['rate'] = n"),
    ("x * (2.0 if box.mode is Mode.SLOW else 7.0)", "box.mode = Mode(1 + n % 2)"),
    ("x * {Mode.SLOW: 2.0, Mode.FAST: 7.0}[box.mode]", "box.mode = Mode(1 + n % 2)"),
    ("match box:\n case Box(rate=rate): return x * rate", "box.rate = n"),
    ("x * float(f'{order[0]:.1f}') * len(f'{order}')", "order[2] = 1 / n"),
    ("table_of_helpers['scale'](x)", "helpers.RATE = n"),
    ("helpers.scale(x) * helpers.RATE", "helpers.RATE = n"),
    ("x * abs(-2.0)", "abs = lambda _, n=n: n"),
    ("x * float(os.environ.get('RATE_OF_A_TEST', 2))", "os.environ['RATE_OF_A_TEST'] = str(n)"),
    ("x * float(os.getenv('RATE_OF_A_TEST', 2))", "os.environ['RATE_OF_A_TEST'] = str(n)"),
    ("x * settings().rate", "settings().rate = n"),
    ("with scaling() as rate: return x * rate", "box.rate = n"),
    ("x * by_type(1)", "box.rate = n"),
    ("x * np.vectorize(box)(1.0)[()]", "box.rate = n"),
    ("x * polynomial(1.0)", "polynomial.coeffs[0] = n"),
    ("x * chained['rate'] * sum(chained.values())", "chained.maps[1]['rate'] = n"),
    ("x * parser['a'].getfloat('rate', fallback=1) * parser.getfloat('a', 'rate')", "parser['a']['rate'] = str(n)"),
    ("x * variable.get()", "variable.set(n)"),
    ("x * reference().rate", "box.rate = n"),
    ("x * (2.0 if logger.isEnabledFor(4) else 7.0)", "logger.setLevel(int(n))"),
    ("x * named(name='a').rate", "named(name='a').rate = n"),
    ("x * table.data[3]", "table[3] = n"),
    ("x * Single().rate", "Single().rate = n"),
    ("x * Shared().rate", "config['rate'] = n"),
    ("x * Child().scale", "Child.scale = n"),
    ("x * getattr(Child(), 'gain', 7.0)", "Box.gain = n"),
    ("x * getattr(copy.copy(box), 'gain', 7.0)", "box.gain = n"),
    ("x * sum(getattr(mode, 'gain', 7.0) for mode in Mode)", "Mode.SLOW.gain = n"),
    ("x * (level + 1)", "level = type(level)(1 + n % 2)"),
    ("x * float('{0.rate}'.format(box))", "box.rate = n"),
    ("x * object.__getattribute__(box, 'rate')", "box.rate = n"),
    ("with given as source: return x * source.rate", "box.rate = n"),
    ("with lock: return x * RATE", "RATE = n"),
    ("x * guarded.gain", "guarded.gain = n"),
    ("box(x)", "Box.__call__ = lambda self, x, n=n: x * n"),
    ("helpers.scale(x)", "helpers.scale.__code__ = eval(f'lambda x: x * {n}').__code__"),
    ("scaled(x)", "scaled.__defaults__ = (Box(rate=n),)"),
    ("with_source(x)", "with_source.keywords['source'] = Box(rate=n)"),
    ("inner(x)", "inner = cuops.fuse(eval(f'lambda x: x * {n}'))"),
    ("1 / (x * box.rate)", "box.rate = (-0.0, 0.0)[int(n) % 2]"),
    ("(x > 0) * box.rate", "box.rate = (2, 2.0)[int(n) % 2]"),
]
EXTRAS = """
settings = functools.cache(lambda: Box(rate=2.0))
polynomial, chained = np.poly1d([2.0, 1.0]), collections.ChainMap({}, {"rate": 2.0})
counter, queue, draws = itertools.count(2), collections.deque(range(2, 9)), random.Random(0)
stream, log, table_of_helpers = (n * n for n in itertools.count(2)), [], {"scale": helpers.scale}
parser, variable, reference = configparser.ConfigParser(), contextvars.ContextVar("rate", default=2.0), weakref.ref(box)
parser["a"], logger, lock = {"rate": "2"}, logging.getLogger("of a test"), threading.Lock()
logger.setLevel(9)
named, given = functools.cache(lambda name: Box(rate=2.0)), contextlib.nullcontext(box)
level, inner = enum.IntEnum("Level", "LOW HIGH").LOW, cuops.fuse(scaled)
with_source = functools.partial(scaled, source=box)

class Singleton(type):
    def __call__(cls): return box

class Single(metaclass=Singleton): pass

class Shared:
    def __init__(self): self.__dict__ = config

class Guarded(typing.Generic[typing.AnyStr]):
    def __init__(self): super().__init__()
    def __getattribute__(self, name): return 2.0 if name == "rate" else object.__getattribute__(self, name)

class Drawing(dict):
    def get(self, key): return next(counter)

drawing, draw = Drawing(), functools.partial(rng.integers, 100)
guarded = Guarded()
guarded.gain = 2.0

@contextlib.contextmanager
def scaling(): yield box.rate

by_type = functools.singledispatch(lambda value: 1.0)
by_type.register(int, lambda value: box.rate)

def tick():
    global RATE
    RATE += 1

def counting(calls=0):
    def count():
        nonlocal calls
        calls += 1
        return calls
    return count

count = counting()
np.random.seed(0), random.seed(0)
"""
# These give something else on each call by themselves.
STATEFUL = [
    "x + rng.integers(100)",
    "x + np.random.rand()",
    "x + random.gauss(0, 1)",
    "x + draws.random()",
    "x + box.noise",
    "x + draw()",
    "x * drawing.get('rate')",
    "numbers = [1.0, 2.0, 3.0, 4.0]\nrng.shuffle(numbers)\nreturn x * numbers[0] + numbers[1]",
    "x + next(iter(rng.random, None))",
    "x * next(counter)",
    "for n in stream: return x * n",
    "x * queue.popleft()",
    "x * count()",
    "tick()\nreturn x * RATE",
    "y = x * box.rate\nbox.rate *= 0.5\nreturn y",
    "config['rate'] += 1\nreturn x * config['rate']",
    "table[3] += 1\nreturn x * table[3]",
    "log.append(1)\nreturn x * len(log)",
    "order.reverse()\nreturn x * order[0]",
    "box.flag = not getattr(box, 'flag', False)\nreturn x * (2.0 if box.flag else 7.0)",
]


def program(body):
    """A module of its own, whose `body` is the function, and whose `traces` counts that function's runs."""
    statements = body if "return" in body else f"return {body}"
    names = {"__name__": "program", "traces": []}
    exec(f"{PRELUDE}{EXTRAS}\ndef body(x):\n traces.append(1)\n{textwrap.indent(statements, ' ')}", names)
    return names


def results_of(decorate, body, change):
    names = program(body)
    function, results = decorate(names["body"]), []
    for n in (3.0, 4.0, 5.0):
        # On a number there is no kernel to compile.
        results += [function(np.ones(2) if "tile" in body else np.float64(1.5)) for _ in range(2)]
        exec(f"n = {n}\n{change}", names)
    return [(result.dtype, result.tolist()) for result in results], len(names["traces"])


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("body", "change"), [*CHANGED_BETWEEN_CALLS, *((body, "") for body in STATEFUL)])
def test_no_value_is_stale(body, change, monkeypatch):
    found = []
    for decorate in (cuops.fuse, lambda function: function):
        monkeypatch.setenv("RATE_OF_A_TEST", "2")
        found.append(results_of(decorate, body, change))
    (fused, traces), (plain, calls) = found
    assert fused == plain
    assert any(result != plain[0] for result in plain)
    is_checkable = change and not any(word in body for word in ("huge.sum", "globals", "attrgetter"))
    assert traces <= (calls // 2 if is_checkable else calls)


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("x * config['rate'] * config.get('gain', 1.0)", "config['steps'] = n"),
        ("scaled(x, box)", "box.steps = n"),
        ("x * huge[3] * huge.size * len(huge)", "huge[4] = n"),
        ("x * box.inner.rate", "box.inner = Box(rate=float('2'))"),
        ("x * rng.random() if box.mode is Mode.FAST else x * 2.0", "rng.random()"),
        ("print(config, rng)\nlogging.getLogger().info('%s', box)\nos.getpid()\nreturn x * 2.0", "config['rate'] = n"),
        ("with np.errstate(all='ignore'): return x * math.sqrt(np.finfo(x.dtype).eps * Record(3.0).rate)", ""),
        ("sys.stderr.write('')\nreturn x * Guarded[str]().rate * (table[1:] is not None)", ""),
        ("try: raise ExceptionGroup('', [KeyError()])\nexcept* KeyError: x = x * 2.0\nreturn x", ""),
        ("total = Box(sum=0.0)\nfor rate in order: total.sum += rate\nreturn x * total.sum", ""),
    ],
)
def test_what_the_body_does_not_depend_on_brings_no_new_trace(body, change):
    assert results_of(cuops.fuse, body, change) == (results_of(lambda function: function, body, change)[0], 1)


def test_a_store_to_the_outside_is_made_on_every_call():
    names = program("box.seen = True\nconfig['calls'] = config.get('calls', 0) + 1\ntable[0] = 5\nreturn x * 2.0")
    function = cuops.fuse(names["body"])
    for calls in (1, 2, 3):
        names["box"].seen, names["table"][0] = False, 0
        function(np.ones(2))
        assert (names["box"].seen, names["config"]["calls"], names["table"][0]) == (True, calls, 5)


def test_a_clock_and_a_file_are_read_on_every_call(tmp_path):
    path = tmp_path / "rate.txt"
    timed, filed = cuops.fuse(lambda x: x + time.monotonic()), cuops.fuse(lambda x: x * float(path.read_text()))
    for rate in (2, 5, 7):
        path.write_text(str(rate))
        assert time.monotonic() <= timed(np.zeros(2))[0] <= time.monotonic()
        assert filed(np.ones(2))[0] == rate
    assert "traced again on the next call, as it calls time.monotonic" in str(cuops.explain(timed, np.zeros(2)))


def test_a_call_whose_result_is_dropped_may_still_change_its_object(tmp_path):
    path, parser = tmp_path / "rates.ini", configparser.ConfigParser()
    name = str(path)

    def body(x):
        parser.read(name)
        return x * parser.getfloat("a", "rate")

    function = cuops.fuse(body)
    for rate in (2, 5):
        path.write_text(f"[a]\nrate = {rate}")
        assert function(np.float64(1)) == rate


def test_a_replaced_helper_is_not_kept_alive():
    table = np.ones(2)
    settings = types.SimpleNamespace(helper=functools.partial(lambda x, table=table: x * table[0]))
    function, reference = cuops.fuse(lambda x: settings.helper(x)), weakref.ref(table)
    assert function(np.float64(2)) == 2
    del table, settings.helper
    gc.collect()
    assert reference() is None


class Model:
    def __init__(self, weight):
        self.weight, self.optimizer, self.traces = weight, types.SimpleNamespace(lr=2.0, model=self), []

    @property
    def step_size(self):
        return self.weight * self.optimizer.lr

    @cuops.fuse
    def step(self, x):
        self.traces.append(1)
        return x * self.step_size


def test_a_method_sees_each_objects_own_values_and_keeps_none_alive(device):
    x = device.array([1.0, 2.0])
    models = [Model(device.array([1.0, 1.0])) for _ in range(2)]
    for first, second in ((2.0, 3.0), (5.0, 3.0), (2.0, 3.0)):
        models[0].optimizer.lr, models[1].optimizer.lr = first, second
        assert [device.host(model.step(x)).tolist() for model in models] == [[first, 2 * first], [second, 2 * second]]
    assert [len(model.traces) for model in models] == [2, 1]
    reference = weakref.ref(models.pop())
    gc.collect()
    assert reference() is None


def test_a_method_with_arrays_sees_a_change_through_vars():
    class Scaled(Model):
        @cuops.fuse
        def step(self, x):
            return x * self.weight * vars(self)["rate"]

    model = Scaled(np.ones(2))
    for model.rate in (2.0, 5.0):
        assert model.step(np.ones(2))[0] == model.rate


def test_a_bound_method_and_a_tile_map_see_a_change():
    names = program("x")
    bound = cuops.fuse(names["box"].__call__)
    for names["box"].rate in (2.0, 5.0):
        assert bound(np.ones(2))[0] == cuops.tile.unary_map(names["box"], np.ones(2))[0] == names["box"].rate


def test_an_attribute_of_a_static_argument():
    function, settings = cuops.fuse(lambda x, settings: x * settings.rate, static="settings"), Model(None)
    for settings.rate in (2.0, 5.0):
        assert function(np.ones(2), settings)[0] == settings.rate


@pytest.mark.only_on("simulator", "cuda")
def test_an_element_of_an_outside_array_on_the_gpu(device):
    settings, x = types.SimpleNamespace(), device.array([1.0, 2.0])
    function = cuops.fuse(lambda x: x * float(device.host(settings.table)[1]))
    for rate in (2.0, 5.0):
        settings.table = device.array([0.0, rate])
        assert device.host(function(x)).tolist() == [rate, 2 * rate]


def test_a_value_that_keeps_changing_compiles_once_more(simulator):
    settings, x = types.SimpleNamespace(), get_backend("cuda").to_device(np.ones(2))
    function = cuops.fuse(lambda x: x**2 * settings.rate)
    for settings.rate in (2.0, 3.0):
        function(x)
    simulator.reset()
    for settings.rate in (4.0, 5.0, 2.0):
        assert get_backend("cuda").to_host(function(x))[0] == settings.rate
    assert simulator.compiled == []


def test_a_draw_that_overlap_would_repeat_is_refused():
    rng, x = np.random.default_rng(0), np.arange(4.0)
    function = cuops.fuse(lambda source, target: np.add(source, rng.random(), out=target))
    with pytest.raises(TypeError, match=r"overlaps another argument.*numpy.random"):
        function(x[:-1], x[1:])
    assert x.tolist() == [0, 1, 2, 3]


def test_a_helper_is_unchanged_for_other_threads_and_after_an_error():
    names, results = program("x"), []
    scaled, code = names["scaled"], names["scaled"].__code__

    def body(x):
        scaled(x)
        thread = threading.Thread(target=lambda: results.append(scaled(np.ones(2)).tolist()))
        thread.start()
        thread.join()
        raise KeyError("from the body")

    with pytest.raises(KeyError, match="from the body"):
        cuops.fuse(body)(np.ones(2))
    assert results == [[2, 2]]
    assert scaled.__code__ is code
