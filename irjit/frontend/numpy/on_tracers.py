"""NumPy, for lowerings that call it on tracers. They get tracers back, which its stubs deny."""

from typing import Any

import numpy

np: Any = numpy
