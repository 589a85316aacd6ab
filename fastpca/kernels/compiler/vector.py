"""SIMD vectors as values in kernels. LLVM splits or joins them to fit any CPU's registers.

Arithmetic is IEEE, in the order written; only `fma` may fuse. A scalar on the right of an
operator is repeated in every lane.

Functions that take a `builder` emit IR, for use in other intrinsics. Kernels call the rest.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model

from fastpca.kernels.compiler.lowering import (
    Context,
    Intrinsic,
    Signature,
    Typed,
    TypingContext,
    Values,
)
from fastpca.kernels.compiler.span import I32, I64

# Annotates a vector inside a kernel, where no Python class stands for it.
VectorValue: TypeAlias = Any
# ``rule(builder, *vectors)`` emits one operation on every lane.
_Rule: TypeAlias = Callable[..., ir.Value]


class Vector(types.Type):
    """The Numba type of a vector."""

    def __init__(self, element: types.Number, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: Iterable[int]
) -> ir.Value:
    """Emit a vector of the picked lanes, which are numbered through `first` and then `second`."""
    lanes = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def repeat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    """Emit a vector with the scalar in every lane."""
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def invoke(builder: ir.IRBuilder, name: str, result: ir.Type, arguments: Values) -> ir.Value:
    """Emit a call to a function built into LLVM; ``{}`` in its name stands for the result type."""
    if "{}" in name:
        name = name.format(f"v{result.count}{result.element.intrinsic_name}")
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _as_vector(
    context: Context, builder: ir.IRBuilder, value: ir.Value, given: types.Type, wanted: Vector
) -> ir.Value:
    if isinstance(given, Vector):
        return value
    return repeat(builder, context.cast(builder, value, given, wanted.element), wanted.lanes)


def _define_operator(
    functions: Iterable[Callable[..., object]], for_floats: str, for_integers: str
) -> None:
    """Give vectors a binary operator. The strings name the builder's methods, where one applies."""

    def generic(
        self: AbstractTemplate, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> Signature | None:
        left, right = arguments
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return left(left, types.unliteral(right))
        return None

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        kind, right_type = signature.args
        instruction = for_floats if isinstance(kind.element, types.Float) else for_integers
        right = _as_vector(context, builder, values[1], right_type, kind)
        return getattr(builder, instruction)(values[0], right)

    for function in functions:
        infer_global(function)(type("_Operator", (AbstractTemplate,), {"generic": generic}))
        lower_builtin(function, Vector, types.Any)(emit)


_define_operator((operator.add, operator.iadd), "fadd", "add")
_define_operator((operator.sub, operator.isub), "fsub", "sub")
_define_operator((operator.mul, operator.imul), "fmul", "mul")
_define_operator((operator.truediv,), "fdiv", "")
_define_operator((operator.and_,), "", "and_")
_define_operator((operator.or_, operator.ior), "", "or_")
_define_operator((operator.xor, operator.ixor), "", "xor")
_define_operator((operator.lshift,), "", "shl")
_define_operator((operator.rshift,), "", "lshr")  # shifts in zeros, unlike Python's


def _lanewise(rule: _Rule) -> Intrinsic:
    """An intrinsic that applies a rule. Operands after the first may be scalars."""

    @intrinsic
    def apply_rule(typing_context: TypingContext, first: Vector, *rest: types.Type) -> Typed:
        def emit(
            context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
        ) -> ir.Value:
            others = zip(cgutils.unpack_tuple(builder, values[1]), rest, strict=True)
            vectors = [_as_vector(context, builder, value, given, first) for value, given in others]
            return rule(builder, values[0], *vectors)

        return first(first, types.StarArgTuple.from_types(rest)), emit

    return apply_rule


def _llvm_rule(name: str) -> _Rule:
    return lambda builder, *vectors: invoke(builder, f"llvm.{name}.{{}}", vectors[0].type, vectors)


def _keep_if(relation: str) -> _Rule:
    """The first operand where the relation holds; a NaN on either side gives the second."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), a, b)


def _add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


def _by_sign(
    builder: ir.IRBuilder, signed: ir.Value, if_negative: ir.Value, otherwise: ir.Value
) -> ir.Value:
    """Choose by the sign bit of float64 lanes, so that -0 is negative."""
    bits = builder.bitcast(signed, ir.VectorType(I64, signed.type.count))
    is_negative = builder.icmp_signed("<", bits, bits.type(None))
    return builder.select(is_negative, if_negative, otherwise)


fused = _llvm_rule("fmuladd")
larger = _keep_if(">")
_smaller = _keep_if("<")

fma = _lanewise(fused)  # a * b + c
absolute = _lanewise(_llvm_rule("fabs"))
nearest = _lanewise(_llvm_rule("rint"))  # the nearest whole number
square_root = _lanewise(_llvm_rule("sqrt"))
power = _lanewise(_llvm_rule("pow"))
maximum = _lanewise(larger)
minimum = _lanewise(_smaller)
where_negative = _lanewise(_by_sign)


def _pairwise(
    builder: ir.IRBuilder, rule: _Rule, value: ir.Value, run: int, lanes: int
) -> ir.Value:
    """Combine neighbouring runs of `run` lanes in pairs, and repeat until `lanes` are left.

    This is the order of NumPy's sum.
    """
    while value.type.count > lanes:
        even_runs = [lane for lane in range(value.type.count) if not lane & run]
        odd_runs = [lane + run for lane in even_runs]
        first = shuffle(builder, value, value, even_runs)
        second = shuffle(builder, value, value, odd_runs)
        value = rule(builder, first, second)
    return value


def _reduction(rule: _Rule) -> Intrinsic:
    """An intrinsic that combines all of a vector's lanes into a scalar, half with half."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            lower = shuffle(builder, value, value, range(half))
            upper = shuffle(builder, value, value, range(half, 2 * half))
            value = rule(builder, lower, upper)
        return builder.extract_element(value, I32(0))

    @intrinsic
    def to_scalar(typing_context: TypingContext, vector: Vector) -> Typed:
        return vector.element(vector), emit

    return to_scalar


total = _reduction(_add)
largest = _reduction(larger)
smallest = _reduction(_smaller)


def _resizing(kind: Vector, resize: _Rule) -> Intrinsic:
    """An intrinsic that turns a vector of another length into one of `kind`."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return resize(builder, values[0])

    @intrinsic
    def to_kind(typing_context: TypingContext, vector: Vector) -> Typed:
        return kind(vector), emit

    return to_kind


def reducing(kind: Vector, *, interleaved: bool, by_maximum: bool) -> Intrinsic:
    """An intrinsic that reduces a wider vector to `kind`, by sums or by maxima.

    Lanes ``a b c d`` become ``a+c b+d`` if `interleaved`, and otherwise ``a+b c+d``.
    """
    rule = larger if by_maximum else _add
    run = kind.lanes if interleaved else 1
    return _resizing(kind, lambda builder, value: _pairwise(builder, rule, value, run, kind.lanes))


def widening(kind: Vector, *, interleaved: bool) -> Intrinsic:
    """An intrinsic that fills `kind` with copies of a narrower vector.

    Lanes ``a b`` become ``a a b b`` if `interleaved`, and otherwise ``a b a b``.
    """

    def widen(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        given = value.type.count
        if interleaved:
            picks = [lane * given // kind.lanes for lane in range(kind.lanes)]
        else:
            picks = [lane % given for lane in range(kind.lanes)]
        return shuffle(builder, value, value, picks)

    return _resizing(kind, widen)


@intrinsic
def splat(typing_context: TypingContext, kind: types.TypeRef, scalar: types.Number) -> Typed:
    """A vector of type `kind` with the scalar in every lane."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return _as_vector(context, builder, values[1], scalar, kind.instance_type)

    return kind.instance_type(kind, scalar), emit


@intrinsic
def shifted_in(typing_context: TypingContext, earlier: Vector, vector: Vector) -> Typed:
    """The vector moved up one lane, with the last lane of `earlier` in its first."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return shuffle(builder, values[0], values[1], range(vector.lanes - 1, 2 * vector.lanes - 1))

    return vector(earlier, vector), emit


def _comparison(relation: str) -> Intrinsic:
    """An intrinsic for an integer whose bit i says that lane i has this relation to a scalar."""

    @intrinsic
    def compare(typing_context: TypingContext, vector: Vector, scalar: types.Number) -> Typed:
        def emit(
            context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
        ) -> ir.Value:
            bound = _as_vector(context, builder, values[1], scalar, vector)
            holds = builder.fcmp_ordered(relation, values[0], bound)
            return builder.zext(builder.bitcast(holds, ir.IntType(vector.lanes)), I64)

        return types.int64(vector, scalar), emit

    return compare


at_least = _comparison(">=")
at_most = _comparison("<=")


@intrinsic
def bit_count(typing_context: TypingContext, bits: types.Integer) -> Typed:
    """How many lanes a comparison held for."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit
