"""Flat views of memory, which stand in for arrays inside kernels.

Any C-contiguous array can be passed as a span. A span is only an address and a size, so a kernel
compiles faster than it would with arrays, and one compilation serves every shape and writeable
flag. It supports ``span[i]`` and ``span[i:]``, with no negative indices. ``NUMBA_BOUNDSCHECK=1``
checks every access.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from fastpca.kernels.compiler.lowering import Context, Signature, Typed, TypingContext, Values
from fastpca.runtime.machine import MACHINE

if TYPE_CHECKING:
    from numba.core.pythonapi import _UnboxContext

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)

# The fields of a span.
_START = 0
_SIZE = 1  # in bytes

# CPython's `Py_buffer` begins with the words buf, obj and len.
_BUFFER_START_WORD = 0
_BUFFER_SIZE_WORD = 2
_PYBUF_SIMPLE = I32(0)  # a request that an array refuses unless it is C-contiguous

# The arguments of `llvm.prefetch`.
_FOR_READING = I32(0)
_KEEP_IN_L2 = I32(2)
_DATA_CACHE = I32(1)


class Span(types.Type):
    """The Numba type of a span."""

    def __init__(self, element: types.Number) -> None:
        self.element = element
        super().__init__(f"span({element})")


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: DataModelManager, span: Span) -> None:
        super().__init__(manager, span, [("start", types.voidptr), ("bytes", types.int64)])


# Annotations for kernels. Python passes an array, and the kernel sees a span.
Bytes = Annotated[Any, Span(types.uint8)]
Int32s = Annotated[Any, Span(types.int32)]
Int64s = Annotated[Any, Span(types.int64)]
Float32s = Annotated[Any, Span(types.float32)]
Float64s = Annotated[Any, Span(types.float64)]


@unbox(Span)
def _unbox(span: Span, array: ir.Value, unboxing: "_UnboxContext") -> NativeValue:
    """Emit the conversion of a Python argument to a span, through the buffer protocol."""
    builder = unboxing.builder
    buffer = unboxing.pyapi.alloca_buffer()
    function_type = ir.FunctionType(I32, [array.type, buffer.type, I32])
    get_buffer = cgutils.get_or_insert_function(builder.module, function_type, "PyObject_GetBuffer")
    status = builder.call(get_buffer, [array, buffer, _PYBUF_SIMPLE])
    failed = cgutils.is_not_null(builder, status)
    words = builder.bitcast(buffer, I64.as_pointer())
    address = builder.load(builder.gep(words, [I64(_BUFFER_START_WORD)]))
    size = builder.load(builder.gep(words, [I64(_BUFFER_SIZE_WORD)]))
    with builder.if_then(builder.not_(failed)):
        unboxing.pyapi.release_buffer(buffer)  # the call's arguments keep the array alive
    start = builder.inttoptr(address, I8.as_pointer())
    return NativeValue(cgutils.make_anonymous_struct(builder, [start, size]), is_error=failed)


def _bytes_in(element: types.Number) -> ir.Constant:
    return I64(element.bitwidth // 8)


def byte_address(builder: ir.IRBuilder, span: ir.Value, offset: ir.Value) -> ir.Value:
    """Emit the address that is `offset` bytes into a span, unchecked."""
    return builder.gep(builder.extract_value(span, _START), [offset])


def locate(
    context: Context,
    builder: ir.IRBuilder,
    span: ir.Value,
    element: types.Number,
    index: ir.Value,
    count: ir.Value,
) -> ir.Value:
    """Emit the address of `count` elements from `index` on, and any bounds check."""
    offset = builder.mul(index, _bytes_in(element))
    if config.BOUNDSCHECK:
        end = builder.add(offset, builder.mul(count, _bytes_in(element)))
        is_before = builder.icmp_signed("<", index, I64(0))
        is_beyond = builder.icmp_signed(">", end, builder.extract_value(span, _SIZE))
        touches_any = builder.icmp_signed(">", count, I64(0))
        with builder.if_then(builder.and_(builder.or_(is_before, is_beyond), touches_any)):
            context.call_conv.return_user_exc(builder, IndexError, ("access outside a span",))
    pointer_type = context.get_value_type(element).as_pointer()
    return builder.bitcast(byte_address(builder, span, offset), pointer_type)


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(
        self, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> Signature | None:
        span, index = arguments
        if not isinstance(span, Span):
            return None
        if isinstance(index, types.SliceType):
            return span(span, index)
        return span.element(span, types.int64)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(
        self, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> Signature | None:
        span = arguments[0]
        if not isinstance(span, Span):
            return None
        return types.none(span, types.int64, span.element)


@lower_builtin(operator.getitem, Span, types.int64)
def _get(context: Context, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    span, index = values
    address = locate(context, builder, span, signature.args[0].element, index, I64(1))
    return builder.load(address, align=1)


@lower_builtin(operator.setitem, Span, types.int64, types.Any)
def _set(context: Context, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    span, index, value = values
    address = locate(context, builder, span, signature.args[0].element, index, I64(1))
    builder.store(value, address)
    return context.get_dummy_value()


@lower_builtin(operator.getitem, Span, types.SliceType)
def _tail(
    context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
) -> ir.Value:
    """``span[first:]``. A slice's stop and step are ignored."""
    span, cut = values
    first = builder.extract_value(cut, 0)
    offset = builder.mul(first, _bytes_in(signature.args[0].element))
    remaining = builder.sub(builder.extract_value(span, _SIZE), offset)
    return cgutils.make_anonymous_struct(builder, [byte_address(builder, span, offset), remaining])


@intrinsic
def length(typing_context: TypingContext, span: Span) -> Typed:
    """The number of elements, which is negative for a slice that starts past the end."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.sdiv(builder.extract_value(values[0], _SIZE), _bytes_in(span.element))

    return types.int64(span), emit


@intrinsic
def view(typing_context: TypingContext, span: Span, element: types.NumberClass) -> Typed:
    """The same memory, read as another element type."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return values[0]

    return Span(element.instance_type)(span, element), emit


@intrinsic(prefer_literal=True)
def local(
    typing_context: TypingContext, element: types.NumberClass, count: types.Integer
) -> Typed | None:
    """Uninitialised stack memory for a constant `count` of elements."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    size = count.literal_value * element.instance_type.bitwidth // 8

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        with builder.goto_entry_block():  # in a loop, the stack would grow on every turn
            start = builder.alloca(I8, size)
        start.align = MACHINE.cache_line
        return cgutils.make_anonymous_struct(builder, [start, I64(size)])

    return Span(element.instance_type)(element, count), emit


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Emit a hint to fetch the line at a byte pointer. It cannot fault, wherever that points."""
    function_type = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, _FOR_READING, _KEEP_IN_L2, _DATA_CACHE])


@intrinsic
def prefetch(typing_context: TypingContext, span: Span, index: types.Integer) -> Typed:
    """Start to fetch ``span[index]`` into cache. The index may lie outside the span."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        offset = builder.mul(values[1], _bytes_in(span.element))
        emit_prefetch(builder, byte_address(builder, values[0], offset))
        return context.get_dummy_value()

    return types.none(span, types.int64), emit
