"""Compiled functions written straight in LLVM IR, to test the runtime without the compiler."""

from types import SimpleNamespace

from irjit.codegen.abi import ENTRY, NativeCode
from irjit.codegen.assembler import INT32, POINTER, Function, Module
from irjit.ir import interface as api
from irjit.ir.types import FLOAT64, INDEX, ArrayType
from irjit.runtime import dispatch

VECTOR = ArrayType(FLOAT64, (1,))  # the runtime reads only the dtype and the rank
_RESULT = api.Output(0, "array")


def build(interface, parameters=(), results=(), body=None, sites=(), on_miss=None):
    """`body(f, call, data)` writes the code; `data` has a pointer for each parameter."""
    f = Function(Module())
    call, arguments = f.parameter(POINTER), f.parameter(POINTER)
    data = [f.load(f.offset(arguments, k, POINTER), POINTER) for k in range(len(parameters))]
    if body:
        body(f, call, data)
    f.ret(f.const(0, INT32))
    f.define(ENTRY, INT32)
    params, results = ([SimpleNamespace(type=t) for t in types] for types in (parameters, results))
    graph = SimpleNamespace(params=params, results=results)
    version = dispatch.load(graph, interface, NativeCode(str(f.module), list(sites)))
    return dispatch.callable_for(version, **({"on_miss": on_miss} if on_miss else {}))


def matches(guard, positional=1):
    interface = api.Interface(positional, (), (guard,), (), api.Constant(True))
    return build(interface, on_miss=lambda *_: lambda *_: False)


def vector_function(body, result=_RESULT):
    """`body(f, call, size, x, out)` maps one float64 vector to another."""

    def whole(f, call, data):
        out = f.call("irjit_result", POINTER, call, 0, data[0])
        with f.when(out.eq(0)):
            f.leave(f.const(1, INT32))
        body(f, call, f.load(data[0], INDEX), data[1], out)

    x = api.Argument(0)
    inputs = api.Input(x, "size"), api.Input(x, "data")
    interface = api.Interface(1, (), (api.IsArray(x, FLOAT64, (None,), "C"),), inputs, result)
    return build(interface, [ArrayType(INDEX), VECTOR], [VECTOR], whole)


def doubling(**options):
    def body(f, call, size, x, out):
        with f.range(0, size) as i:
            f.store(f.load(f.offset(x, i, FLOAT64), FLOAT64) * 2.0, f.offset(out, i, FLOAT64))

    return vector_function(body, **options)
