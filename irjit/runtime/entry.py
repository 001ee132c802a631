"""The C function behind every jitted call: it runs the first version whose guards hold.

The first slot of its `self` is a list: a Python function for when none does, then the versions.
That function gets the call's arguments and returns what to call with them, so that no frame of
ours is on the stack while the user's code runs or raises.
"""

from __future__ import annotations

from irjit.codegen.assembler import INT32, POINTER, Function, Local, Module, Value
from irjit.ir.types import INDEX
from irjit.runtime import call, cpython, memory, native
from irjit.runtime.cpython import ARRAY, LIST, decref, incref
from irjit.runtime.instructions import HEADER, INSTRUCTIONS, Machine
from irjit.runtime.native import Record, as_int, defining, item, null, set_item

_STACK_FRAME_BYTES = 2048  # A larger frame comes from the pool.
_NO_MATCH = 1  # in place of an object


def define(module: Module) -> None:
    module.definitions["@clock"] = "@clock = internal global i64 0"
    _define_attempt(module)
    _define_entry(module)


def _define_entry(module: Module) -> None:
    parameters = POINTER, POINTER, INDEX, POINTER
    with defining(module, "irjit_entry", POINTER, *parameters) as (f, self, *vectorcall):
        arguments, count_and_flag, given_names = vectorcall
        positional = count_and_flag & (2**63 - 1)
        table = Record(Record(self, cpython.BOX).content, LIST)
        names = f.select(given_names.eq(0), f.symbol("empty_tuple"), given_names)
        keywords = Record(names, cpython.TUPLE).length
        with f.range(1, 2**62) as position:
            with f.when(position >= table.length):  # read anew, since a guard may run Python
                f.jump("miss")
            version = item(table.items, position, POINTER)
            program = Record(item(cpython.tuple_items(version), 0, POINTER), ARRAY).data
            header = Record(program, HEADER)
            with f.when(header.positional.eq(positional) & header.keywords.eq(keywords)):
                incref(version)  # another thread may drop it from the table meanwhile
                outcome = f.call("attempt", POINTER, program, arguments, names)
                decref(version)
                with f.when(as_int(outcome).ne(_NO_MATCH)):
                    f.leave(outcome)
        f.enter("miss")
        chosen = f.call("PyObject_Vectorcall", POINTER, item(table.items, 0, POINTER), *vectorcall)
        with f.when(chosen.eq(0)):
            f.leave(null(f))
        outcome = f.call("PyObject_Vectorcall", POINTER, chosen, *vectorcall)
        decref(chosen)
        f.ret(outcome)


def _define_attempt(module: Module) -> None:
    with defining(module, "attempt", POINTER, POINTER, POINTER, POINTER) as (f, program, *given):
        header, (arguments, names) = Record(program, HEADER), given
        small = f.alloca(f"[{_STACK_FRAME_BYTES} x i8]", 16)
        frame = _frame(f, small, header.frame_bytes)
        m = Machine(f, header, frame)
        first_owned = m.top.get()
        with f.range(0, first_owned - 1) as k:
            set_item(frame, k, item(arguments, k, POINTER))
        set_item(frame, first_owned - 1, names)
        m.call.sites, m.call.result_types = header.sites, header.result_types
        m.call.results = f.offset(frame, header.results)
        with f.range(0, header.result_count) as k:
            call.result_record(m.call, k).array = 0

        _interpret(m)

        with f.when(m.committed.get()):
            header.last_used = item(f.symbol("clock"), 0) + 1
            set_item(f.symbol("clock"), 0, header.last_used)
            with f.range(0, header.result_count) as k:
                array = call.result_record(m.call, k).array
                with f.when(array.ne(0)):
                    decref(array)
        with f.range(first_owned, m.top.get()) as k:
            decref(item(frame, k, POINTER))
        with f.when(frame.ne(small)):
            memory.give(frame)
        f.ret(m.returned.get())


def _frame(f: Function, small: Value, size: Value) -> Value:
    frame = Local(small)
    with f.when(size > _STACK_FRAME_BYTES, likely=False):
        frame.set(memory.take(f, size))
        with f.when(frame.get().eq(0)):
            f.leave(f.call("PyErr_NoMemory", POINTER))
    return frame.get()


def _interpret(m: Machine) -> None:
    f = m.f
    f.enter("next")
    cases = " ".join(f"i64 {x.opcode}, label %{x.emit.__name__}" for x in INSTRUCTIONS)
    f.line(f"switch {m.word()}, label %stop [{cases}]")
    for instruction in INSTRUCTIONS:
        f.label(instruction.emit.__name__)
        instruction.write(m)
        f.line("br label %next")

    f.label("stop")
    with f.when(item(m.error, 0, POINTER).ne(0)):
        f.call("PyErr_Restore", None, *(f.load(part, POINTER) for part in m.error_parts()))
    raised = f.call("PyErr_Occurred", POINTER).ne(0)
    with f.when(~m.committed.get()):
        with f.when(raised):
            ordinary = f.load(f.symbol("PyExc_Exception"), POINTER)
            with f.when(f.call("PyErr_ExceptionMatches", INT32, ordinary).eq(0)):
                f.jump("done")  # such as KeyboardInterrupt
            f.call("PyErr_Clear", None)
        m.returned.set(native.as_pointer(f.const(_NO_MATCH, INDEX)))
    f.enter("done")
