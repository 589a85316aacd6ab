"""Turning a vector's lanes into another element type."""

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastpca.kernels.compiler.lowering import Context, Signature, Typed, TypingContext, Values
from fastpca.kernels.compiler.span import I32
from fastpca.kernels.compiler.vector import Vector


def _conversion(old: types.Number, new: types.Number) -> str:
    """The LLVM instruction that converts between two different element types."""
    widens = new.bitwidth > old.bitwidth
    if isinstance(old, types.Float):
        if isinstance(new, types.Integer):
            return "fptosi"
        return "fpext" if widens else "fptrunc"
    if isinstance(new, types.Float):
        return "sitofp" if old.signed else "uitofp"
    return "sext" if widens else "trunc"


@intrinsic
def convert(typing_context: TypingContext, kind: types.TypeRef, vector: Vector) -> Typed:
    """Convert each lane. Floats become integers by truncation, and must be in range."""
    result = kind.instance_type

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        if vector.element == result.element:
            return values[1]
        instruction = getattr(builder, _conversion(vector.element, result.element))
        return instruction(values[1], context.get_value_type(result))

    return result(kind, vector), emit


# The fields of a float16, and where float32 has them.
_HALF_SIGN = 0x8000
_HALF_INFINITY = 0x7C00
_HALF_LEAST_NORMAL = 0x0400
_HALF_SUBNORMAL_STEP = 2.0**-24
_MORE_FRACTION_BITS = 13
_MORE_BITS = 16
_MORE_EXPONENT_BIAS = (127 - 15) << 23
_SINGLE_INFINITY = 0x7F800000


@intrinsic
def from_half(typing_context: TypingContext, kind: types.TypeRef, bits: Vector) -> Typed:
    """The float64 values of float16 bit patterns, exactly. LLVM's own conversion would call a
    library function on CPUs that have no instruction for it, and Numba links to none."""
    result = kind.instance_type

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        words = ir.VectorType(I32, bits.lanes)
        singles = ir.VectorType(ir.FloatType(), bits.lanes)
        word = builder.zext(values[1], words)
        magnitude = builder.and_(word, words(_HALF_SIGN - 1))
        moved = builder.shl(magnitude, words(_MORE_FRACTION_BITS))
        normal = builder.add(moved, words(_MORE_EXPONENT_BIAS))
        steps = builder.fmul(builder.sitofp(magnitude, singles), singles(_HALF_SUBNORMAL_STEP))
        is_subnormal = builder.icmp_signed("<", magnitude, words(_HALF_LEAST_NORMAL))
        finite = builder.select(is_subnormal, builder.bitcast(steps, words), normal)
        is_finite = builder.icmp_signed("<", magnitude, words(_HALF_INFINITY))
        unsigned = builder.select(is_finite, finite, builder.or_(moved, words(_SINGLE_INFINITY)))
        sign = builder.shl(builder.xor(word, magnitude), words(_MORE_BITS))
        single = builder.bitcast(builder.or_(unsigned, sign), singles)
        return builder.fpext(single, context.get_value_type(result))

    return result(kind, bits), emit
