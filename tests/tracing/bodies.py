"""Random function bodies, as text. Each statement is tried on NumPy as it is drawn, so all of them are valid.

Values stay small whole numbers, so that every result is exact whatever the order of a sum, and even in 16 bits.
"""

import numpy as np

SHAPES = [(6, 4), (4, 4), (2, 3, 4), (8,), (3, 1, 5), (5, 40), (33, 2), (0, 3), (1, 1), (14, 14), (30,)]
SLICES = ["1:", ":-1", "::2", "::-1", "1:-1", ":", "0", "-1", "None", ":1", "2::-1"]
PAD_MODES = ["constant", "edge", "wrap", "reflect", "symmetric"]


class Body:
    """`views` says how the arguments are taken from one array, which they may share."""

    def __init__(self, random, dtype):
        self._random, self.dtype, self.shape = random, dtype, random.choice(SHAPES)
        self.views = [self._argument(number) for number in range(random.randint(1, 3))]
        self._names = [f"a{number}" for number in range(len(self.views))]
        self._values = {"np": np, "s": 2, **dict(zip(self._names, self.arguments(self.memory()), strict=True))}
        self._lines = [f"def body({', '.join(self._names)}, s):"]
        for _ in range(random.randint(1, 9)):
            any(self._try(self._statement()) for _ in range(10))
        self._lines.append(f"    return [{self._names[-1]}, {self._name()}]")
        self.text = "\n".join(self._lines)

    def __repr__(self):
        return f"{self.text}\non {self.views} of {self.dtype} {self.shape}"

    def memory(self):
        return np.random.default_rng(0).integers(-9, 10, (3, *(n + 1 for n in self.shape))).astype(self.dtype)

    def arguments(self, memory):
        return [eval(view, {"m": memory}) for view in self.views]

    def function(self):
        exec(self.text, names := {"np": np})
        return names["body"]

    def _argument(self, number):
        random = self._random
        parts = [random.choice([":-1", ":-1", ":-1", "1:", ":0:-1"]) for _ in self.shape]
        return f"m[{random.choice([number, number, 0])}, {', '.join(parts)}]" + random.choice(["", "", "", ".T"])

    def _try(self, line):
        if " = " not in line and "out=" not in line and ".at(" not in line:
            line = f"v{len(self._names)} = {line}"
        try:
            exec(line, values := self._values)
        except (ValueError, IndexError, TypeError):
            return False
        self._lines.append(f"    {line}")
        self._names += [name for name in [f"v{len(self._names)}"] if name in values]
        return True

    def _name(self):
        return self._random.choice(self._names[-3:] + self._names)

    def _index(self):
        return ", ".join(self._random.choices(SLICES, k=self._random.randint(1, 2))) + ", ..."

    def _array(self):
        name = self._name()
        return self._random.choice([name, name, name, f"{name}[{self._index()}]", f"{name}.T"])

    def _statement(self):
        random, name, a, b = self._random, self._name(), self._array(), self._array()
        axis = f"axis={random.choice([-1, -1, 0, 1, None, (0, -1)])}"
        kept = f"{axis}, keepdims={random.random() < 0.7}"
        maps = [f"({a} + {b}).clip(-20, 20)", f"np.maximum({a}, {b})", f"({a} * {b} - s).clip(-20, 20)", f"-{a}"]
        maps += [f"np.where({a} >= {b}, {a}, s)", f"({a} - {a}.max({axis}, keepdims=True)).clip(-20, 20)"]
        reductions = [f"{a}.sum({kept}).clip(-20, 20)", f"{a}.min({kept})", f"np.max({a} - {b}, {kept}).clip(-20, 20)"]
        reductions += [f"({a}.argmax(-1, keepdims=True) % 9).astype({name}.dtype)"]
        along, indices = random.choice([0, -1]), f"(np.arange(5, like={name}[...]) * 3 % {{}})"
        reductions += [f"np.cumsum({a}, {along}).clip(-20, 20)", f"np.sort({a} - {b}, {along}).clip(-20, 20)"]
        reductions += [f"{a}[{indices.format(f'max(len({a}), 1)')}]"]
        reductions += [f"np.take_along_axis({a} + 0, np.argsort({a} * {b}, {along}, kind='stable'), {along})"]
        views = [a, f"{a}.reshape(-1, 2)", f"{a}.ravel()", f"np.flip({a}[None], {axis})", f"{a}.copy()"]
        views += [f"np.broadcast_to({a}, {b}.shape) + 0", f"np.zeros_like({a})", f"np.roll({a}, 1, {axis})"]
        views += [f"np.concatenate([{a}, {b}], axis=-1)", f"np.moveaxis({a}, 0, -1)"]
        views += [f"{a} - (np.arange({a}.shape[-1], like={name}[...]) % 3).astype({a}.dtype)"]
        widths, mode = random.choice([1, (0, 2), (7, 1)]), random.choice(PAD_MODES)
        joins = [f"np.pad({a}, {widths}, {mode!r})", f"np.pad({name}, 1, {mode!r})[2:, ...].reshape(-1)[::3]"]
        joins += [f"(np.roll({name}, 1, 0) + np.roll({name}, (2, -1), -1) - {name}).clip(-20, 20)"]
        joins += [f"np.stack([{name}, -{name}], {along})", f"np.append({a}, {b})", f"np.fft.fftshift({a}[None])"]
        stores = [f"{name}[{self._index()}] = {random.choice([a, *maps, *reductions])}", f"{name}[...] = {a}"]
        stores += [f"{name}[...] = {a}.max({axis}, keepdims=True)"]
        stores += [f"{name}[1:-1] = ({name}[2:] - {name}[:-2]).clip(-20, 20)", f"{name}[{name} >= 3] = s"]
        stores += [f"np.minimum({name}, {a}, out={name})", f"{name}[0], {name}[-1] = {name}[-1], {name}[0]"]
        stores += [f"np.add.at({name}, {indices.format(f'max(len({name}), 1)')}, np.sign({a}[:1]))"]
        edges = [f"{name}[..., -1] = {name}[..., -2]", f"{name}[0] = {name}[1]", f"{name}[..., 0] = s"]
        edges += [f"{name}[...] = np.roll({name}, 1, {along})", f"{name}[1:] = np.maximum({name}[1:], {a}.min())"]
        return random.choice(random.choice([maps, maps, reductions, views, joins, stores, stores, edges]))
