"""`reference_jit`: the frontend and the NumPy evaluator, with no native code.

It carries out an `Interface` in Python, as the runtime's entry does natively.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irjit.frontend import calling, pytree
from irjit.frontend.trace import History, trace
from irjit.ir import interface as ir, sizes
from irjit.ir.index_map import contiguous_strides
from irjit.ir.verify import verify

MISSING = object()


@calling.inlined
class reference_jit:
    """`versions` lists the (graph, interface) pairs. `transform` is applied to each graph."""

    def __init__(self, function, transform=lambda graph: graph):
        functools.update_wrapper(self, function, updated=[])
        self.transform, self.history, self.versions = transform, History(), []

    def __get__(self, instance, owner=None):
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args, **kwargs):
        if calling.is_tracing():
            return calling.call_function(self.__wrapped__, *args, **kwargs)
        for graph, interface in self.versions:
            if (call := Call(interface, args, kwargs)).applies():
                return call.run(graph)
        graph, interface = trace(self.__wrapped__, args, kwargs, self.history)
        verify(graph)
        self.versions.append((graph := self.transform(graph), interface))
        call = Call(interface, args, kwargs)
        assert call.applies(), "fresh guards fail"
        return call.run(graph)


class Call:
    def __init__(self, interface, args, kwargs):
        self.interface, self.form = interface, (len(args), tuple(kwargs))
        self.arguments = (*args, *kwargs.values())
        self.named_sizes, self.made, self.outputs = {}, {}, None

    def find(self, place):
        match place:
            case ir.Argument(index):
                return self.arguments[index]
            case ir.Constant(value):
                return value
        parent = self.find(place.parent)
        try:
            return parent[place.key] if isinstance(place, ir.Item) else getattr(parent, place.name)
        except (LookupError, AttributeError, TypeError, ValueError):
            return MISSING

    def applies(self):
        interface = self.interface
        if self.form != (interface.positional, interface.keywords):
            return False
        if not all(map(self.passes, interface.guards)):
            return False
        scalars = [self.find(x.origin) for x in interface.inputs if x.part == "scalar"]
        return all(-(2**63) <= x < 2**63 for x in scalars if type(x) is int)

    def passes(self, guard):
        if isinstance(guard, ir.Holds):
            values = [self.find(place) for place in guard.places]
            return all(x is not MISSING for x in values) and guard.test(*values)
        value = self.find(guard.place)
        if value is MISSING or isinstance(guard, ir.Missing):
            return value is MISSING and isinstance(guard, ir.Missing)
        match guard:
            case ir.Is(_, other, same):
                return (value is self.find(other)) == same
            case ir.Equals(_, wanted) if isinstance(wanted, (float, complex, np.inexact)):
                return type(value) is type(wanted) and repr(value) == repr(wanted)
            case ir.Equals(_, wanted):
                return type(value) is type(wanted) and value == wanted
            case ir.HasType(_, kind):
                return type(value) is kind
            case ir.HasLength(_, length):
                return len(value) == length
            case ir.HasKeys(_, keys):
                return tuple(value) == keys
            case ir.Disjoint(_, others):
                return not any(np.may_share_memory(value, self.find(x)) for x in others)
        return self.is_array(value, guard)

    def is_array(self, array, guard):
        if type(array) is not np.ndarray or array.dtype != guard.dtype:
            return False
        if array.ndim != len(guard.shape):
            return False
        for size, wanted in zip(array.shape, guard.shape):
            if not isinstance(wanted, int):
                if size < guard.smallest:
                    return False
                wanted = size if wanted is None else self.named_sizes.setdefault(wanted, size)
            if size != wanted:
                return False
        flags = array.flags
        if guard.writeable not in (None, flags.writeable):
            return False
        if guard.aligned not in (None, flags.aligned):
            return False
        if isinstance(guard.strides, str):
            return flags[guard.strides]
        pairs = zip(array.strides, guard.strides)
        return all(s % array.itemsize == 0 if want is None else s == want for s, want in pairs)

    def read_places(self, recipe):
        """Places are read before anything is written."""
        if isinstance(recipe, (ir.Container, ir.Call)):
            for part in recipe.items if isinstance(recipe, ir.Container) else recipe.arguments:
                self.read_places(part)
        elif not isinstance(recipe, ir.Output):
            self.make(recipe)

    def make(self, recipe):
        if id(recipe) not in self.made:
            self.made[id(recipe)] = self.build(recipe)
        return self.made[id(recipe)]

    def build(self, recipe):
        match recipe:
            case ir.Output(index, "array", axes):
                return self.outputs[index] if axes is None else self.outputs[index].transpose(axes)
            case ir.Output(index, kind):
                value = self.outputs[index]
                return value.item() if kind == "python scalar" else value[()]
            case ir.Container(kind, items, keys):
                return pytree.assemble(kind, keys, [self.make(item) for item in items])
            case ir.Call(function, arguments):
                return function(*map(self.make, arguments))
        return self.find(recipe)

    def run(self, graph):
        interface, given = self.interface, {}
        for recipe in (interface.result, *interface.effects, *interface.cleanups):
            self.read_places(recipe)
        for param, input in zip(graph.params, interface.inputs, strict=True):
            value = self.make(input.origin)
            if input.part == "size":
                value = value.shape[input.axis]
            elif input.part == "stride":
                value = value.strides[input.axis] // value.itemsize
            elif input.part == "data":
                shape, strides = sizes.map_sizes(
                    (param.shape, param.attrs["strides"] or contiguous_strides(param.shape)),
                    lambda dim: sizes.substitute(dim, given.get),
                )
                value = as_strided(value, shape, [s * value.itemsize for s in strides])
            given[param] = value
        try:
            self.outputs = graph(*given.values())
        finally:
            for cleanup in interface.cleanups:
                self.make(cleanup)
        for effect in interface.effects:
            self.make(effect)
        return self.make(interface.result)
