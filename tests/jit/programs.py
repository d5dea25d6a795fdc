"""Random programs, as text. Each statement is tried on NumPy as it is drawn, so few of them raise an error.

Values stay small whole numbers, so that a sum is exact in any order.
"""

import re
import warnings
from types import SimpleNamespace

import numpy as np

SHAPES = [(50, 50), (50, 50), (4, 700), (14, 14, 14), (2600,), (6, 6), (900, 3)]
SLICES = ["1:", ":-1", "::2", "::-1", "1:-1", ":", ":", "0", "-1", "None", ":1", "..."]
HELPERS = """
def scaled(x, by=2):
    return (x * by).clip(-20, 20)

def both(x, y):
    return x + 1, y

def poke(x):
    x[...] = -x

def wrapped(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@wrapped
def shifted(x, *, by):
    out = xp.zeros_like(x)
    out[1:] = x[:-1] - by
    return {"out": out, "parts": (out[1:], x + 1)}

def watcher(x, log):
    while True:
        log.append(x.copy())
        yield

def fail(x):
    x[0] = x[-1] * 0 + 3
    raise KeyError(1)
"""


class Program:
    """Its arguments are views of one array, which an object's attribute and a global variable view too."""

    def __init__(self, random, dtype, most_statements=10):
        self._random, self.dtype, self.shape = random, dtype, random.choice(SHAPES)
        self.views = [self._view(number) for number in range(4)]
        self._names, self._lines = ["a", "b", "self.c", "d"], []
        self._count = 0
        for _ in range(random.randint(2, most_statements)):
            any(self._try(self._statement()) for _ in range(10))
        self.text = self._text(self._lines, [self._names[-1], self._name(), self._name()])

    def __repr__(self):
        return f"{self.text}\non {self.views} of {self.dtype} {self.shape}"

    def arguments(self, xp):
        memory = np.random.default_rng(0).integers(-9, 10, (4, *(n + 1 for n in self.shape))).astype(self.dtype)
        memory = xp.asarray(memory)
        a, b, c, d = (eval(view, {"m": memory}) for view in self.views)
        self._globals["d"] = d
        return a, b, SimpleNamespace(c=c, kept=[], memory=memory), 2

    def function(self, xp, text=None):
        self._globals = {"xp": xp, "numpy": np, "__name__": "program"}
        exec(HELPERS + (text or self.text), self._globals)
        return self._globals["program"]

    def _text(self, lines, results):
        body = "\n".join([*lines, f"return {', '.join(results)}"])
        return "def program(a, b, self, s):\n    global d\n" + re.sub("(?m)^", "    ", body)

    def _view(self, number):
        random = self._random
        parts = [random.choice([":-1", ":-1", ":-1", "1:", ":0:-1"]) for _ in self.shape]
        return f"m[{random.choice([number, number, 0])}, {', '.join(parts)}]" + random.choice(["", "", "", "", ".T"])

    def _try(self, statement):
        name = f"v{self._count}"
        line = statement.replace("$", name)
        names = [*self._names, *[name] * ("$" in statement)]
        function = self.function(np, self._text([*self._lines, line], [*names, "self.memory"]))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                values = function(*self.arguments(np))
            except Exception:
                return False
        if any(array.size > 40_000 or np.abs(array).max(initial=0) > 40 for array in values):
            return False
        self._lines.append(line)
        self._names, self._count = names, self._count + 1
        return True

    def _name(self):
        return self._random.choice(self._names[-2:] * 3 + self._names)

    def _index(self):
        return ", ".join(self._random.choices(SLICES, k=self._random.randint(1, 2)))

    def _array(self):
        name = self._name()
        return self._random.choice([name, name, name, name, f"{name}[{self._index()}]", f"{name}.T"])

    def _value(self):
        random, a, b = self._random, self._array(), self._array()
        axis = f"axis={random.choice([-1, -1, 0, 1, None])}"
        maps = [f"({a} + {b}).clip(-20, 20)", f"xp.maximum({a}, {b} - 1)", f"({a} * {b} - s).clip(-20, 20)", f"-{a}"]
        maps += [f"xp.where({a} >= {b}, {a}, s)", f"scaled({a})", f"abs({a}) - 3", f"{a} * ({b} > 0)", f"{a} + 1"]
        reductions = [f"({a} * 2).sum({axis}, dtype={a}.dtype).clip(-20, 20)", f"({a} - 1).min({axis}, keepdims=True)"]
        reductions += [f"{a} - ({a} + 1).max({axis}, keepdims=True)"]
        views = [a, f"({a} + 1)[{self._index()}]", f"({a} - 1).T", f"{a}.reshape(-1, 2)", f"{a}.ravel()", f"{a}.copy()"]
        views += [f"xp.asarray({a})", f"xp.broadcast_to({a}, {b}.shape)", f"{a}.astype({b}.dtype, copy=False)"]
        made = [f"xp.zeros_like({a})", f"xp.ones({a}.shape, {a}.dtype)", f"xp.full_like({a}, s)", f"{a}[{a} > 0] + 1"]
        library = [f"xp.sort({a})", f"xp.array([{a}, {b} + 1])", f"shifted({a}, by=s)['out']", f"sum([{a}, -{b}])"]
        library += [f"shifted({a} - 1, by=1)['parts'][{random.randint(0, 1)}]", f"xp.asarray({a} - 1, order='F')"]
        families = [maps, maps, maps, reductions, views, made, library]
        return random.choice(random.choice([*families, self._moves(a, b), self._products(a, b), self._picks(a, b)]))

    def _moves(self, a, b):
        random = self._random
        axis, shift = random.choice([-1, 0, 1]), random.choice([1, -1, 3, (1, -2)])
        mode = random.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
        moves = [f"xp.roll({a}, {shift}, {random.choice([axis, (0, 1), None])}) - {b}", f"xp.pad({a} + 1, 1, '{mode}')"]
        moves += [f"xp.pad({a}, (2, 0), '{mode}')[2:]", f"xp.concatenate([{a}, -{b}], {axis})", f"xp.tril({a})"]
        moves += [f"xp.stack(({a} + 1, {b}), {axis})", f"xp.hstack([{a}[:2], {b}[:2] - 1])", f"xp.tile({a}, 2)"]
        moves += [f"xp.split({a} - 1, 2, {axis})[1]", f"xp.repeat({a}, 2, {axis})", f"xp.fft.fftshift({a} + 1)"]
        moves += [f"xp.meshgrid({a}[0], {b}[-1] + 1)[1]", f"xp.arange({a}.size).reshape({a}.shape) % 5 - {a}"]
        moves += [f"xp.diff({a}, prepend=s)", f"xp.lib.stride_tricks.sliding_window_view({a} + 1, 2, {axis}).max(-1)"]
        return [*moves, f"xp.broadcast_arrays({a} + 1, {b})[0]", f"xp.mgrid[:50, :50][0] % 3 + {a}"]

    def _products(self, a, b):
        signs, first = f"xp.sign({b})", f"{a}[..., :3]"
        products = [f"{a} @ {signs}", f"({a} - 1) @ {signs}[0]", f"{first}.dot({signs}[:3, :3])", f"xp.trace({a} + 1)"]
        products += [f"xp.einsum('...i,...i->...', {a}, {signs})", f"xp.cross({first}, {signs}[..., :3])"]
        products += [f"xp.outer({a}[0], {b}[-1] > 0)", f"xp.tensordot({first}, {signs}[:3, :2], 1)"]
        return [f"({product}).clip(-20, 20)" for product in products]

    def _picks(self, a, b):
        picks = [f"{a}[xp.array([2, 0, 1])]", f"({a} + 1)[..., xp.array([1, -1, 1])]", f"{a}.ravel()[({b} > 0) * 2]"]
        picks += [f"{a} - {a}[{b} > {self._random.choice([0, 50])}].{self._random.choice(['max', 'min', 'any'])}()"]
        picks += [f"xp.select([{a} > 2, {b} < 0], [{b}, {a} + 1], s)", f"xp.searchsorted(xp.arange(-3, 4), {a} + 1)"]
        return [*picks, f"({a} > 0).cumsum(-1) % 7", f"({a} + 1).argmax(-1) % 9"]

    def _store(self):
        random, name, a, value = self._random, self._name(), self._array(), self._value()
        stores = [f"{name}[{self._index()}] = {value}", f"{name}[...] = {value}", f"{name}[:] = {value}"]
        stores += [f"{name}[1:-1] = {name}[2:] - {name}[:-2]", f"{name}[{self._index()}] = s", f"{name} -= {value}"]
        stores += [f"{name}[{self._index()}] += {value}", f"{name} *= -1", f"xp.minimum({a} + 1, s, out={name})"]
        stores += [f"{name}[{a} >= 3] = s", f"m = {a} > 0; {name}[m] = {a}[m] - {name}[m]", f"{name}[{name} < 0] += 1"]
        stores += [f"{name}.fill(s)", f"xp.copyto({name}, {value})", f"poke({a})", f"{name}[(0,) * {name}.ndim] = 7"]
        stores += [f"{name}[0] = {name}[1]; {name}[..., -1] = {name}[..., -2] + 1", f"xp.putmask({name}, {a} > 1, s)"]
        stores += [f"{name}[xp.array([1, 0, 1])] += 1", f"k = s - 1; {name}[k:] = {name}[:-k] + 1"]
        stores += [f"{name}[xp.array([2, 0])] = {a}[:2] - 1", f"m = {a} < 0; t = {name}[m]; {name}[m] = s; {a}[m] = -t"]
        stores += [f"m = {a}[0] > 0; {name}[:, m] -= {name}[0][m] * ({a}[..., m] > 1)"]
        stores += [f"m = {a} > 1; t = {a}[m] - 1; {name}[m] = t; m[0] = False; {a}[m] = 0; self.kept.append(t)"]
        return random.choice(stores)

    def _statement(self):
        random, name, other, value, store = self._random, self._name(), self._name(), self._value(), self._store()
        flow = [f"if ({self._array()} + 1).max() > 10:\n    {store}", f"for i in range(3):\n    {store}"]
        flow += [f"for i in range(2):\n    {name} = {value}", f"for row in {other}[:3]:\n    {name} = {name} - row"]
        flow += [f"try:\n    $ = {value}\n    {store}\n    $[9999]\nexcept IndexError:\n    {self._store()}"]
        flow += [f"for i in range({random.choice([3, 6])}):\n    {name}[i] = {other}[i - 1] - 1; {other}[:, i] = s"]
        flow += [f"i = 0\nwhile i < 3:\n    {store}\n    i += 1\n    if i == 2:\n        continue\n    {self._store()}"]
        flow += [f"try:\n    {store}\n    fail({other})\nexcept KeyError:\n    self.kept.append({other}.copy())"]
        flow += [f"for _ in zip(range(2), watcher({name}, self.kept)):\n    {store}"]
        flow += [f"with numpy.errstate(all='ignore'):\n    $ = {value}\n    {store}"]
        flow += [
            f"{store}\nself.kept.append(list(map(lambda x: x.min(), [{name}])) + [{other}[(0,) * {other}.ndim] + 1])"
        ]
        others = [f"self.kept.append({value})", f"{name}, {other} = {other}, {name}", f"{name} = {value}"]
        others += [
            f"$, {name} = both({other}, {value})",
            f"pair = [{value}, {other}]; {store}; $ = pair[0]",
            f"self.c = {value}",
        ]
        return random.choice([f"$ = {value}"] * 4 + [store] * 3 + [random.choice(flow), random.choice(others)])
