"""The product of two quantized tensors, through the framework's own GEMM."""

from typing import Any

from preamp._arrays import Array
from preamp._checks import floating_name, require_type
from preamp._frameworks import framework_of
from preamp._options import Hadamard
from preamp._quantized import Quantized


def matmul(a: Quantized, b: Quantized, *, bias: Array | None = None, dtype: Any = "bfloat16") -> Array:
    """`a @ b.T + bias`, for `a` of shape [..., k] and `b` of shape [n, k]. An orthonormal rotation of both cancels.

    It takes the GPU's scaled GEMM if there is one for these operands, and otherwise dequantizes them.
    """
    require_type("a", a, Quantized, "a preamp.Quantized")
    require_type("b", b, Quantized, "a preamp.Quantized")
    arrays, result = framework_of("a", a.data), floating_name(dtype)
    arrays.check("b", b.data)
    if len(b.shape) != 2 or b.shape[1] != a.shape[-1]:
        raise ValueError(f"b must have shape [n, {a.shape[-1]}] like the rows of a, got {list(b.shape)}")
    if a.group_offsets is not None or b.group_offsets is not None:
        raise ValueError("a and b must have been quantized without group_offsets")
    if not _same_rotation(a.rotation, b.rotation) or a.inverse_rotation != b.inverse_rotation:
        raise ValueError(f"a and b must have the same rotation, got {_rotation_of(a)} and {_rotation_of(b)}")
    if bias is not None:
        arrays.check("bias", bias)
        floating_name(bias.dtype)
        if tuple(bias.shape) != (b.shape[0],):
            raise ValueError(f"bias must have shape [{b.shape[0]}], got {list(bias.shape)}")
    return arrays.matmul(a, b, bias, result).reshape(*a.shape[:-1], b.shape[0])


def _same_rotation(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if left is None or right is None or isinstance(left, Hadamard) or isinstance(right, Hadamard):
        return isinstance(left, Hadamard) and left == right
    return bool(left.shape == right.shape and (left == right).all())


def _rotation_of(quantized: Quantized) -> str:
    rotation = quantized.rotation
    name = rotation if rotation is None or isinstance(rotation, Hadamard) else f"a matrix of order {len(rotation)}"
    return f"the inverse of {name}" if quantized.inverse_rotation else str(name)
