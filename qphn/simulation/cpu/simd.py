"""SIMD types for numba: ``VECTOR_BYTES`` of real numbers, or two such vectors as complex numbers.

A vector has 4 or 8 lanes of float64, or twice as many of float32. The operators ``+``, ``-`` and ``*`` take
two vectors of one type, or a real vector and then a float. Code for both precisions derives its types from a
``template``: a vector, a pointer to vectors, or an array of their dtype.

numba's auto-vectoriser is several times slower on these loops than an explicit LLVM vector, which LLVM
lowers to the registers that the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import binding, ir
from numba import types
from numba.extending import lower_builtin, make_attribute_wrapper, models, register_model, type_callable

from qphn._compat.numba_internals import get_data_pointer, get_or_insert_function, pack_struct, unpack_tuple

# These let LLVM fuse multiplications with additions, and drop the terms that a constant zero cancels.
_FAST_MATH_FLAGS = ("contract", "reassoc", "nnan", "nsz")
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
# The processor's instruction sets, unless the user has configured numba for another target.
_CONFIG: Any = numba.config
_IS_HOST_TARGET = _CONFIG.ENABLE_AVX and _CONFIG.CPU_NAME is None and _CONFIG.CPU_FEATURES is None
_CPU_FEATURES = binding.get_host_cpu_features() if _IS_HOST_TARGET else {}

# The kernels' loops need about 16 vectors in registers. Those of AVX2 and of NEON hold 512 bytes in all.
VECTOR_BYTES = 64 if _CPU_FEATURES.get("avx512f") else 32
FLOAT64_LANE_COUNT = VECTOR_BYTES // 8
FLOAT64_LANE_BITS = FLOAT64_LANE_COUNT.bit_length() - 1

intrinsic: Callable[..., Any] = numba.extending.intrinsic


class _RealVectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.scalar_type, self.lane_count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        element = ir.DoubleType() if dtype == types.float64 else ir.FloatType()
        self.llvm_type = ir.VectorType(element, self.lane_count)
        super().__init__(f"RealVector({dtype})")


class _ComplexVectorType(types.Type):
    def __init__(self, real_type: _RealVectorType) -> None:
        self.real_type = real_type
        super().__init__(f"ComplexVector({real_type.scalar_type})")


register_model(_RealVectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.llvm_type)
)
register_model(_ComplexVectorType)(
    lambda manager, vector_type: models.StructModel(
        manager, vector_type, [("re", vector_type.real_type), ("im", vector_type.real_type)]
    )
)
make_attribute_wrapper(_ComplexVectorType, "re", "re")
make_attribute_wrapper(_ComplexVectorType, "im", "im")


def _get_real_type(template: Any) -> _RealVectorType:
    """Return the real vector type that has the precision of the numba type ``template``."""
    if isinstance(template, types.CPointer | types.Array):
        return _get_real_type(template.dtype)
    if isinstance(template, types.Float):
        return _RealVectorType(template)
    return template.real_type if isinstance(template, _ComplexVectorType) else template


def _define_intrinsic(result_type: Any, emit: Callable[..., Any], *argument_types: Any) -> Any:
    """Return what ``intrinsic`` expects, given a function of the IR builder and the arguments' values."""
    return result_type(*argument_types), lambda context, builder, signature, values: emit(builder, *values)


def _emit_broadcast(builder: Any, scalar: Any, llvm_type: Any) -> Any:
    if scalar.type != llvm_type.element:
        scalar = builder.fptrunc(scalar, llvm_type.element)
    first = builder.insert_element(llvm_type(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, llvm_type.count)(None))


def _emit_llvm_call(builder: Any, name: str, *vectors: Any) -> Any:
    llvm_type = vectors[0].type
    signature = ir.FunctionType(llvm_type, [llvm_type] * len(vectors))
    name = f"llvm.{name}.v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return builder.call(get_or_insert_function(builder.module, signature, name), vectors)


def _emit_complex(builder: Any, re: Any, im: Any) -> Any:
    return pack_struct(builder, (re, im))


@intrinsic
def broadcast_float64(_: Any, scalar: Any) -> Any:
    """Return a float64 vector with ``scalar`` in every lane."""
    real = _RealVectorType(types.float64)
    return _define_intrinsic(
        real, lambda builder, value: _emit_broadcast(builder, value, real.llvm_type), types.float64
    )


@intrinsic
def broadcast_like(_: Any, template: Any, scalar: Any) -> Any:
    """Return a real vector of the precision of ``template``, with ``scalar`` in every lane."""
    real = _get_real_type(template)
    return _define_intrinsic(
        real,
        lambda builder, _, value: _emit_broadcast(builder, value, real.llvm_type),
        template,
        types.float64,
    )


@intrinsic
def get_lane_bits(_: Any, template: Any) -> Any:
    """Return the base-2 logarithm of the lane count of ``template``, as a compile-time constant."""
    lane_bits = _get_real_type(template).lane_count.bit_length() - 1
    return _define_intrinsic(types.int64, lambda builder, _: _INT64(lane_bits), template)


@intrinsic
def make_complex(_: Any, re: Any, im: Any) -> Any:
    """Return the complex vector with the given real and imaginary parts."""
    return _define_intrinsic(_ComplexVectorType(re), _emit_complex, re, re)


@intrinsic
def conj(_: Any, vector: Any) -> Any:
    """Return the complex conjugate."""

    def emit_conjugate(builder: Any, value: Any) -> Any:
        re, im = unpack_tuple(builder, value, 2)
        return _emit_complex(builder, re, builder.fneg(im, flags=_FAST_MATH_FLAGS))

    return _define_intrinsic(vector, emit_conjugate, vector)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c`` with one rounding, in an order that LLVM may not change."""
    return _define_intrinsic(a, lambda builder, *values: _emit_llvm_call(builder, "fma", *values), a, a, a)


@intrinsic
def rint(_: Any, vector: Any) -> Any:
    """Round each lane to the nearest integer."""
    return _define_intrinsic(vector, lambda builder, value: _emit_llvm_call(builder, "rint", value), vector)


@intrinsic
def extract_lane(_: Any, vector: Any, lane: Any) -> Any:
    """Return one lane of a real vector."""
    return _define_intrinsic(vector.scalar_type, ir.IRBuilder.extract_element, vector, types.int64)


@intrinsic
def insert_lane(_: Any, vector: Any, scalar: Any, lane: Any) -> Any:
    """Return a real vector with one lane replaced by ``scalar``."""
    return _define_intrinsic(vector, ir.IRBuilder.insert_element, vector, vector.scalar_type, types.int64)


@intrinsic
def pack_float64(_: Any, template: Any, lower: Any, upper: Any) -> Any:
    """Round two complex float64 vectors into one of float32; for a float64 ``template``, return ``lower``."""
    result_type = _ComplexVectorType(_get_real_type(template))
    llvm_type = result_type.real_type.llvm_type

    def emit_packing(builder: Any, _: Any, *halves: Any) -> Any:
        if result_type == lower:
            return halves[0]
        parts = zip(*(unpack_tuple(builder, half, 2) for half in halves), strict=True)
        return _emit_complex(
            builder, *(builder.fptrunc(_emit_concatenation(builder, *part), llvm_type) for part in parts)
        )

    return _define_intrinsic(result_type, emit_packing, template, lower, upper)


@intrinsic
def compute_norm_error(_: Any, a: Any, b: Any) -> Any:
    """Return |a|² + |b|² - 1, evaluated in float64 and then rounded to the precision of ``a``."""
    real = a.real_type
    wide_type = ir.VectorType(ir.DoubleType(), real.lane_count)

    def emit_error(builder: Any, *values: Any) -> Any:
        error = wide_type([-1.0] * real.lane_count)
        for value in values:
            for part in unpack_tuple(builder, value, 2):
                wide = builder.fpext(part, wide_type)
                error = builder.fadd(error, builder.fmul(wide, wide))
        return builder.fptrunc(error, real.llvm_type)

    return _define_intrinsic(real, emit_error, a, a)


def _emit_concatenation(builder: Any, first: Any, second: Any) -> Any:
    lane_count = 2 * first.type.count
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, lane_count)(list(range(lane_count))))


def _emit_lane_order(builder: Any, mask: Any, lane_count: int) -> Any:
    """Emit the int32 vector whose lane k is ``(k ^ mask) % lane_count``."""
    index_type = ir.VectorType(_INT32, lane_count)
    lane_mask = _emit_broadcast(builder, builder.and_(mask, _INT32(lane_count - 1)), index_type)
    return builder.xor(lane_mask, index_type(list(range(lane_count))))


def _emit_lane_permutation(builder: Any, vector: Any, mask: Any) -> Any:
    """Move lane ``k ^ mask`` of a real vector to lane ``k``.

    LLVM has no portable variable permutation, and often compiles the scalar form to loads from the stack.
    """
    lane_count, mask = vector.type.count, builder.trunc(mask, _INT32)
    if not _CPU_FEATURES.get("avx2"):
        order, permuted = _emit_lane_order(builder, mask, lane_count), vector.type(None)
        for lane in map(_INT32, range(lane_count)):
            scalar = builder.extract_element(vector, builder.extract_element(order, lane))
            permuted = builder.insert_element(permuted, scalar, lane)
        return permuted
    word_count = VECTOR_BYTES // 4
    words = builder.bitcast(vector, ir.VectorType(ir.FloatType(), word_count))
    order = _emit_lane_order(builder, builder.mul(mask, _INT32(word_count // lane_count)), word_count)
    name = "llvm.x86.avx2.permps" if VECTOR_BYTES == 32 else "llvm.x86.avx512.permvar.sf.512"
    permute = get_or_insert_function(
        builder.module, ir.FunctionType(words.type, [words.type, order.type]), name
    )
    return builder.bitcast(builder.call(permute, [words, order]), vector.type)


@intrinsic
def permute_lanes(_: Any, vector: Any, x_mask: Any) -> Any:
    """Move lane ``k ^ x_mask`` of a complex vector to lane ``k``, ignoring the high bits of ``x_mask``."""

    def emit_permutation(builder: Any, value: Any, mask: Any) -> Any:
        parts = unpack_tuple(builder, value, 2)
        return _emit_complex(builder, *(_emit_lane_permutation(builder, part, mask) for part in parts))

    return _define_intrinsic(vector, emit_permutation, vector, types.int64)


@intrinsic
def compute_parity(_: Any, bits: Any) -> Any:
    """Return 1 if an odd number of bits are set, and otherwise 0."""
    return _define_intrinsic(
        types.int64, lambda builder, value: builder.and_(builder.ctpop(value), _INT64(1)), types.int64
    )


def _define_view(get_element_type: Callable[[Any], Any]) -> Any:
    def view_buffer(_: Any, buffer: Any, vector_offset: Any) -> Any:
        def emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # Otherwise LLVM spills vectors to unaligned stack slots, which costs up to 20%.
            builder.function.attributes.alignstack = VECTOR_BYTES
            builder.function.attributes.add("nounwind")  # llvmlite omits alignstack if it is the only one
            address = builder.ptrtoint(get_data_pointer(context, builder, buffer, values[0]), _INT64)
            aligned = builder.and_(builder.add(address, _INT64(VECTOR_BYTES - 1)), _INT64(-VECTOR_BYTES))
            address = builder.add(aligned, builder.mul(values[1], _INT64(VECTOR_BYTES)))
            return builder.inttoptr(address, context.get_value_type(signature.return_type))

        return types.CPointer(get_element_type(buffer))(buffer, types.int64), emit_pointer

    return intrinsic(view_buffer)


# `view_reals(buffer, vector_offset)` points `vector_offset` real vectors past the first aligned address of
# an array from `allocate_vectors`. The vectors have the array's dtype.
view_reals = _define_view(_get_real_type)
view_complexes = _define_view(lambda buffer: _ComplexVectorType(_get_real_type(buffer)))
view_integers = _define_view(lambda _: types.int64)


def define_optional_getter(field: str) -> Any:
    """Return a compiled function that gets ``field`` of a named tuple, or ``None`` if it has no such field.

    numba compiles a callee that receives ``None`` without the branches that test for it, so a kernel
    compiles only the features that the types of its arguments call for.
    """

    def get_field(_: Any, record: Any) -> Any:
        if field not in record.fields:
            return types.none(record), lambda context, *_: context.get_dummy_value()
        index = record.fields.index(field)
        return _define_intrinsic(
            record[index], lambda builder, value: builder.extract_value(value, index), record
        )

    return intrinsic(get_field)


@intrinsic
def fetch_add(_: Any, array: Any, amount: Any) -> Any:
    """Add ``amount`` to ``array[0]`` atomically, and return its previous value."""

    def emit_addition(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = get_data_pointer(context, builder, array, values[0])
        return builder.atomic_rmw("add", pointer, values[1], "monotonic")

    return types.int64(array, types.int64), emit_addition


def _emit_arithmetic(builder: Any, opcode: str, left: Any, right: Any) -> Any:
    """Emit ``fadd``, ``fsub`` or ``fmul``."""

    def emit_real(opcode: str, left: Any, right: Any) -> Any:
        return getattr(builder, opcode)(left, right, flags=_FAST_MATH_FLAGS)

    if isinstance(left.type, ir.VectorType):
        is_scalar = right.type != left.type
        return emit_real(opcode, left, _emit_broadcast(builder, right, left.type) if is_scalar else right)
    (a, b), (c, d) = unpack_tuple(builder, left, 2), unpack_tuple(builder, right, 2)
    if opcode != "fmul":
        return _emit_complex(builder, emit_real(opcode, a, c), emit_real(opcode, b, d))
    re = emit_real("fsub", emit_real(opcode, a, c), emit_real(opcode, b, d))
    return _emit_complex(builder, re, emit_real("fadd", emit_real(opcode, a, d), emit_real(opcode, b, c)))


def _infer_result_type(left: Any, right: Any) -> Any:
    if isinstance(left, _RealVectorType):
        return left if right in (left, types.float64) else None
    return left if isinstance(left, _ComplexVectorType) and right == left else None


def _define_operator(function: Any, opcode: str) -> None:
    def lower_operator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_arithmetic(builder, opcode, *values)

    type_callable(function)(lambda _: _infer_result_type)
    lower_builtin(function, _RealVectorType, _RealVectorType)(lower_operator)
    lower_builtin(function, _RealVectorType, types.float64)(lower_operator)
    lower_builtin(function, _ComplexVectorType, _ComplexVectorType)(lower_operator)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")
