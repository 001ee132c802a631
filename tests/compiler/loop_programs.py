"""Random loop nests over single elements and rows, with indices that may run out of range."""

import numpy as np


class LoopProgram:
    """Has the interface of `ArrayProgram`."""

    def __init__(self, random):
        self.random = random
        numbers, n = np.random.default_rng(random.getrandbits(32)), random.choice([12, 19, 40])
        self.arguments = [numbers.random((n, n)) for _ in range(3)]
        self.lines = ["n, total = len(v0), 0.0", "v2 = v2.copy()"]
        self.loop("", [])
        self.lines.append("return v2, np.float64(total)")

    def fresh_arguments(self):
        return [x.copy() for x in self.arguments]

    def __repr__(self):
        return (
            f"# {len(self.arguments[0])}\ndef program(v0, v1, v2):\n    "
            + "\n    ".join(self.lines)
            + "\n"
        )

    def loop(self, indent, names):
        choice, name = self.random.choice, "ijk"[len(names)]
        ranges = [
            "1, n - 1",
            "1, n - 1",
            "1, n - 1",
            "n - 2, 0, -1",
            "1, n // 2",
            "n",
            "1, n - 1, 2",
        ]
        ranges += [f"{outer} + 1, n - 1" for outer in names]
        self.lines.append(f"{indent}for {name} in range({choice(ranges)}):")
        indent, names = indent + "    ", [*names, name]
        for _ in range(choice([1, 1, 2, 3])):
            if len(names) < 3 and self.random.random() < 0.6 / len(names):
                self.loop(indent, names)
            else:
                self.statement(indent, names)

    def element(self, names, arrays="012"):
        choice = self.random.choice
        plain = [names[0], names[-1]]
        index = [x if self.random.random() < 0.7 else choice([*names, "2"]) for x in plain]
        shifted = (x + choice(["", "", "", "", " - 1", " + 1"]) for x in index)
        return f"v{choice(arrays)}[{', '.join(shifted)}]"

    def statement(self, indent, names):
        choice = self.random.choice
        target, a, b = self.element(names, "022"), self.element(names), self.element(names, "11102")
        forms = [
            f"{target} = {a} * 0.5 + {b}",
            f"{target} = {b} - {names[-1]}",
            f"{target} += {b} * 0.25",
            f"{target} = {target} * 0.5 + {a} * 0.25",
            f"if {b} > 0.5: {target} = {a} - 1",
            f"if {names[-1]} > 3: {target} = {b}",
            f"total = total * 0.5 + {a}",
            f"v{choice('02')}[{choice(names)}] = v{choice('012')}[{choice([*names, '2'])}] * 0.5",
            f"v2[:, {names[-1]}] += {b} * 0.125",
        ]
        self.lines.append(indent + choice(forms))
