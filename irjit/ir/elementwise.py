"""The elementwise primitives: one table. Each has NumPy's meaning for its operands' dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from irjit.ir import build
from irjit.ir.graph import Node, Op
from irjit.ir.ops import is_fill, require
from irjit.ir.types import BOOL, ArrayType, DType, real_dtype

ANY, NUMBERS, REALS, INEXACT, FLOATS, BITS, INTEGERS = (
    "biufc",
    "iufc",
    "iuf",
    "fc",
    "f",
    "biu",
    "iu",
)


@dataclass(eq=False, repr=False, kw_only=True)
class Elementwise(Op):
    """Operands share one shape and one dtype. Calling the op broadcasts them, and turns Python
    numbers and `Dim`s into nodes of that dtype. It never promotes."""

    infer: Callable[..., Any] = field(init=False)
    kinds: str  # the dtype kinds that it takes
    result: Callable[..., DType] = field(default=lambda dtype: dtype)  # (dtype, **attrs)
    # (out, *operands) -> one derivative for each operand; None where it is zero.
    partials: Callable[..., list[Any]] | None = None
    identity: Callable[[DType], Any] | None = None  # set if it can reduce
    cost: int = 1  # rough cycles for one vector
    conditions: int = 0  # how many leading operands are bool whatever the others are

    def __post_init__(self) -> None:
        super().__post_init__()
        self.infer = self._type

    def _type(self, *operands: Node, **attrs: Any) -> ArrayType:
        last = operands[-1]
        wanted = [ArrayType(BOOL, last.shape)] * self.conditions
        wanted += [last.type] * (len(operands) - self.conditions)
        matched = last.dtype.kind in self.kinds and [x.type for x in operands] == wanted
        require(matched, f"{self.name} takes operands of one type, of kind {self.kinds}", *operands)
        return ArrayType(self.result(last.dtype, **attrs), last.shape)

    def fold(self, values: Sequence[Any], dtype: DType) -> Any:
        """The result, of `dtype`, for one constant element; None where NumPy would raise."""
        assert self.reference is not None
        attrs = {"dtype": dtype} if self in (CAST, BITCAST) else {}
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self.reference(*map(np.asarray, values), **attrs), dtype)[()]
        except ValueError:
            return None

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        typed = (x for x in operands[self.conditions :] if hasattr(x, "dtype"))
        dtype = next(typed).dtype
        shape = build.broadcast_shapes(*(x.shape for x in operands if isinstance(x, Node)))
        return super().__call__(*(build.filled(x, shape, dtype) for x in operands), **attrs)


def _op(name: str, reference: Callable[..., Any], kinds: str, **fields: Any) -> Elementwise:
    return Elementwise(name, reference=reference, kinds=kinds, **fields)


def _special(name: str, *leading: int) -> Callable[..., Any]:
    def reference(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*leading, x).astype(x.dtype)

    return reference


def _extreme(largest: bool) -> Callable[[DType], Any]:
    def value(dtype: DType) -> Any:
        if dtype.kind in INTEGERS:
            return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
        end = math.inf if largest else -math.inf
        return {"b": largest, "f": end, "c": complex(end, end)}[dtype.kind]

    return value


def flat(out: Node, *operands: Node) -> list[None]:
    """The partials of a function that is constant between its jumps."""
    return [None] * len(operands)


def _share(wins: Node, a: Node, b: Node) -> Node:
    """The derivative of a maximum or minimum: ties share equally."""
    return SELECT(wins, 1, SELECT(EQ(a, b), 0.5, build.full(0, (), a.dtype)))


def _direction(out: Node, x: Node) -> Node:
    """The derivative of `abs`. For a complex number, the real part of the product counts."""
    if x.dtype.kind == "c":
        return SELECT(EQ(x, 0), 0, COMPLEX(REAL(x) / out, -IMAG(x) / out))
    return SELECT(x > 0, 1, SELECT(x < 0, -1, build.full(0, (), x.dtype)))


def _power_partials(out: Node, x: Node, p: Node) -> list[Any]:
    if not is_fill(p):
        return [SCALE(p, POW(x, p - 1)), SCALE(out, LOG(x))]
    power = p.attrs["value"].item()
    if power in (0, 1):
        return [power, None]
    if power in (2, 3, 4, 5):
        return [math.prod([x] * int(power.real - 1), start=p), None]
    return [p * POW(x, power - 1), None]


def _complex(real: Any, imag: Any) -> Any:
    out = np.empty(np.shape(real), np.result_type(real, np.complex64))
    out.real, out.imag = real, imag
    return out


def _boolean(dtype: DType) -> DType:
    return BOOL


_ERF_SLOPE = 2 / math.sqrt(math.pi)

# fmt: off
ADD = _op("add", np.add, ANY, partials=lambda out, a, b: [1, 1], identity=lambda dtype: 0)
SUB = _op("sub", np.subtract, NUMBERS, partials=lambda out, a, b: [1, -1])
MUL = _op("mul", np.multiply, ANY, partials=lambda out, a, b: [b, a], identity=lambda dtype: 1)
# A product in which zero wins over NaN and infinity. Tangents meet partials in it.
SCALE = _op("scale", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), INEXACT, cost=2,
            partials=lambda out, a, b: [b, a])
DIV = _op("div", np.divide, INEXACT, cost=5, partials=lambda out, a, b: [1 / b, -(out * (1 / b))])
FLOOR_DIV = _op("floor_div", np.floor_divide, REALS, cost=20, partials=flat)
MOD = _op("mod", np.remainder, REALS, cost=20, partials=lambda out, a, b: [1, -FLOOR_DIV(a, b)])
FMOD = _op("fmod", np.fmod, REALS, cost=20, partials=lambda out, a, b: [1, -RINT((a - out) / b)])
# A negative integer exponent gives an unspecified value; the frontend checks for it.
POW = _op("pow", np.power, NUMBERS, cost=60, partials=_power_partials)
NEG = _op("neg", np.negative, NUMBERS, partials=lambda out, x: [-1])
ABS = _op("abs", np.abs, ANY, result=real_dtype, partials=lambda out, x: [_direction(out, x)])
COPYSIGN: Elementwise = _op("copysign", np.copysign, FLOATS,
               partials=lambda out, a, b: [COPYSIGN(1, a) * COPYSIGN(1, b), None])
MAXIMUM = _op("maximum", np.maximum, ANY, cost=2, identity=_extreme(largest=False),
              partials=lambda out, a, b: [_share(a > b, a, b), _share(b > a, a, b)])
MINIMUM = _op("minimum", np.minimum, ANY, cost=2, identity=_extreme(largest=True),
              partials=lambda out, a, b: [_share(a < b, a, b), _share(b < a, a, b)])

SQRT = _op("sqrt", np.sqrt, INEXACT, cost=8, partials=lambda out, x: [0.5 / out])
HYPOT = _op("hypot", np.hypot, FLOATS, cost=25,
            partials=lambda out, a, b: [SCALE(a, 1 / out), SCALE(b, 1 / out)])
EXP = _op("exp", np.exp, INEXACT, cost=12, partials=lambda out, x: [out])
EXPM1 = _op("expm1", np.expm1, INEXACT, cost=15, partials=lambda out, x: [EXP(x)])
LOG = _op("log", np.log, INEXACT, cost=18, partials=lambda out, x: [1 / x])
LOG1P = _op("log1p", np.log1p, INEXACT, cost=22, partials=lambda out, x: [1 / (1 + x)])
SIN = _op("sin", np.sin, INEXACT, cost=18, partials=lambda out, x: [COS(x)])
COS: Elementwise = _op("cos", np.cos, INEXACT, cost=18, partials=lambda out, x: [-SIN(x)])
TAN = _op("tan", np.tan, INEXACT, cost=25, partials=lambda out, x: [1 + out * out])
TANH = _op("tanh", np.tanh, INEXACT, cost=20, partials=lambda out, x: [1 - out * out])
ASIN = _op("asin", np.arcsin, FLOATS, cost=25, partials=lambda out, x: [1 / SQRT(1 - x * x)])
ACOS = _op("acos", np.arccos, FLOATS, cost=25, partials=lambda out, x: [-1 / SQRT(1 - x * x)])
ATAN = _op("atan", np.arctan, FLOATS, cost=25, partials=lambda out, x: [1 / (1 + x * x)])
ATAN2 = _op("atan2", np.arctan2, FLOATS, cost=35,
            partials=lambda out, y, x: [x / (x * x + y * y), -y / (x * x + y * y)])
ERF = _op("erf", _special("erf"), FLOATS, cost=30,
          partials=lambda out, x: [_ERF_SLOPE * EXP(-x * x)])
ERFC = _op("erfc", _special("erfc"), FLOATS, cost=40,
           partials=lambda out, x: [-_ERF_SLOPE * EXP(-x * x)])

# A composition of the ops above would miss the error bound of each of these.
EXP2 = _op("exp2", np.exp2, FLOATS, cost=10, partials=lambda out, x: [math.log(2) * out])
LOG2 = _op("log2", np.log2, FLOATS, cost=18, partials=lambda out, x: [1 / math.log(2) / x])
LOG10 = _op("log10", np.log10, FLOATS, cost=30, partials=lambda out, x: [1 / math.log(10) / x])
CBRT = _op("cbrt", np.cbrt, FLOATS, cost=30, partials=lambda out, x: [1 / (3 * out * out)])
SINH = _op("sinh", np.sinh, INEXACT, cost=20, partials=lambda out, x: [COSH(x)])
COSH: Elementwise = _op("cosh", np.cosh, INEXACT, cost=20, partials=lambda out, x: [SINH(x)])
ASINH = _op("asinh", np.arcsinh, FLOATS, cost=40, partials=lambda out, x: [1 / HYPOT(x, 1)])
ACOSH = _op("acosh", np.arccosh, FLOATS, cost=40,
            partials=lambda out, x: [1 / (SQRT(x - 1) * SQRT(x + 1))])
ATANH = _op("atanh", np.arctanh, FLOATS, cost=35,
            partials=lambda out, x: [1 / ((1 - x) * (1 + x))])
ERFINV = _op("erfinv", _special("erfinv"), FLOATS, cost=35,
             partials=lambda out, x: [EXP(out * out) / _ERF_SLOPE])
LGAMMA = _op("lgamma", _special("gammaln"), FLOATS, cost=50, partials=lambda out, x: [DIGAMMA(x)])
DIGAMMA: Elementwise = _op("digamma", _special("digamma"), FLOATS, cost=50,
              partials=lambda out, x: [TRIGAMMA(x)])
TRIGAMMA: Elementwise = _op("trigamma", _special("polygamma", 1), FLOATS, cost=40)

FLOOR = _op("floor", np.floor, FLOATS, partials=flat)
CEIL = _op("ceil", np.ceil, FLOATS, partials=flat)
TRUNC = _op("trunc", np.trunc, FLOATS, partials=flat)
RINT: Elementwise = _op("rint", np.rint, FLOATS, partials=flat)

LT = _op("lt", np.less, ANY, result=_boolean)
LE = _op("le", np.less_equal, ANY, result=_boolean)
EQ = _op("eq", np.equal, ANY, result=_boolean)
NE = _op("ne", np.not_equal, ANY, result=_boolean)

AND = _op("and", np.bitwise_and, BITS, identity=lambda dtype: ~dtype.type(0))
OR = _op("or", np.bitwise_or, BITS, identity=lambda dtype: 0)
XOR = _op("xor", np.bitwise_xor, BITS, identity=lambda dtype: 0)
NOT = _op("not", np.invert, BITS)
SHIFT_LEFT = _op("shift_left", np.left_shift, INTEGERS)
SHIFT_RIGHT = _op("shift_right", np.right_shift, INTEGERS)

# These are linear, so they need no partials.
SELECT = _op("select", np.where, ANY, conditions=1)
# Marks where the user's program took a snapshot. It costs nothing unless the source is written.
COPY = _op("copy", lambda x: x, ANY, cost=0)
CAST = _op("cast", lambda x, *, dtype: (x if dtype.kind in "bc" else x.real).astype(dtype), ANY,
           result=lambda _, *, dtype: dtype)
REAL = _op("real", np.real, "c", result=real_dtype, cost=0)
IMAG = _op("imag", np.imag, "c", result=real_dtype, cost=0)
COMPLEX = _op("complex", _complex, FLOATS, cost=0,
              result=lambda dtype: np.result_type(dtype, np.complex64))

# The same bits as another real dtype of the same width.
BITCAST = _op("bitcast", lambda x, *, dtype: x.view(dtype), REALS, cost=0,
              result=lambda _, *, dtype: dtype)
# fmt: on
