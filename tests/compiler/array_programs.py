"""Random array programs, at sizes that reach tails, tiles, blocks and threads.

Values stay small whole numbers, so every order of summation gives the same bits.
"""

import numpy as np

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 50, 64, 131, 300, 1000, 4099]
DTYPES = ["f4", "f8", "f4", "f8", "i8", "i4", "i2", "c16"]
MOST_ELEMENTS = 300_000


class ArrayProgram:
    """`lines` are statements on `v0`, `v1`...; the first `len(arguments)` are the arguments."""

    def __init__(self, random, dtypes=DTYPES):
        self.random, self.lines, self.names = random, [], {"np": np}
        dtype = random.choice(dtypes)
        extents = random.sample(EXTENTS, 3)
        numbers = np.random.default_rng(random.getrandbits(32))
        self.arguments = []
        for _ in range(3):
            shape = [random.choice(extents) for _ in range(random.choice([1, 2, 2, 2, 3]))]
            while np.prod(shape) > MOST_ELEMENTS:
                shape.remove(max(shape))
            values = numbers.integers(-3, 4, shape).astype(dtype)
            self.arguments.append(values if random.random() < 0.8 else np.asfortranarray(values))
        self.names.update((f"v{k}", x) for k, x in enumerate(self.fresh_arguments()))
        self.count = len(self.arguments)
        wanted = random.randint(2, 9)
        for _ in range(200):
            if len(self.lines) < wanted:
                self.attempt()
        kept = {self.count - 1, *random.choices(range(self.count), k=random.randint(0, 2))}
        self.lines.append("return " + "".join(f"v{k} + 0, " for k in sorted(kept)))

    def fresh_arguments(self):
        return [x.copy(order="K") for x in self.arguments]

    def __repr__(self):
        shapes = [(x.shape, x.dtype.name, x.flags.c_contiguous) for x in self.arguments]
        return f"# {shapes}\ndef program(v0, v1, v2):\n    " + "\n    ".join(self.lines) + "\n"

    def pick(self):
        recent = self.count - 1 - int(self.random.expovariate(0.5))
        return f"v{recent % self.count}"

    def index(self, name):
        parts = []
        for n in self.names[name].shape:
            forms = [":", ":", "1:", ":-1", "1:-1", "::-1", "::2", f"{n // 2}", f"{n // 3}:"]
            parts.append(self.random.choice(forms))
        return f"[{', '.join(parts)}, ...]" if parts else "[...]"

    def attempt(self):
        a, b, choice = self.pick(), self.pick(), self.random.choice
        x = self.names[a]
        axis = self.random.randrange(max(x.ndim, 1))
        axes = choice([axis, axis, None, (0, -1)])
        n = x.shape[axis] if x.ndim else 1
        where = f"np.arange({choice([5, 40, 3 * n])}) * 7 % {max(n, 1)}"
        source = choice([a, b]) + choice(["", self.index(a)])
        writes = [
            f"{a}{self.index(a)} {choice(['=', '+='])} {source}",
            f"{a}{self.index(a)} = 2",
            f"np.add.at({a}, {where}, 1)",
            f"{a}[{where}] = 3",
            f"for _ in range(9): {a}[1:] = np.minimum({a}[:-1] + 1, 3)",
        ]
        values = [
            *(f"{a} {choice('+-*')} {b}" for _ in range(3)),
            f"{a}[..., None] * {b}",
            f"np.where({a}.real > 0, {a}, {b})",
            f"np.maximum({a}, {b})",
            f"{a}.copy()",
            f"{a}.T",
            f"{a}{self.index(a)}",
            f"{a}.reshape(-1, {n})",
            f"{a}.{choice(['sum', 'max', 'min'])}({axes}, keepdims={choice([True, False])})",
            f"{a} - {a}.{choice(['sum', 'max'])}({axes}, keepdims=True)",
            f"({a} * {b}).sum({axes})",
            f"{a}.{choice(['argmax', 'argmin'])}({axis})",
            f"({a}.real > 1).{choice(['any', 'all', 'argmax'])}({axis}) * 1",
            f"{a}.cumsum({axis})",
            *(f"{a}{choice(['', '.T'])} @ {b}{choice(['', '.T'])}" for _ in range(3)),
            f"{a}.take({where}, {axis})",
            f"{a} + np.roll({a}, {choice([1, -2])}, {axis}){choice(['', '[::-1]'])}",
            f"np.pad({a}, 1){self.index(a)} * 2",
            f"np.concatenate([{a}, {b}], {axis})",
            f"np.stack([{a}, {a} + 1, {a} * 2], {choice([0, -1])})",
        ]
        is_write = self.random.random() < 0.25
        line = choice(writes) if is_write else f"v{self.count} = {choice(values)}"
        if is_write and not (isinstance(x, np.ndarray) and x.ndim):
            return
        if "None] *" in line and np.size(x) * np.size(self.names[b]) > MOST_ELEMENTS:
            return
        if self.is_tame(line, a if is_write else f"v{self.count}", b):
            exec(line, self.names)
            self.lines.append(line)
            self.count += not is_write

    def is_tame(self, line, result, other):
        """Whether the line runs, and leaves sums that float32 holds exactly."""
        trial = {k: np.array(v) if k.startswith("v") else v for k, v in self.names.items()}
        try:
            with np.errstate(all="raise"):
                exec(line, trial)
        except (ValueError, IndexError, TypeError, MemoryError, FloatingPointError):
            return False
        value = np.asarray(trial[result])
        size = np.abs(value.astype(complex))
        return 0 < value.size <= MOST_ELEMENTS and np.sum(size * size) < 2**23
