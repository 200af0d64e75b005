"""What PyTorch must know to trace a Quantized: that it is a node of a tree, and the operator that multiplies two."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from preamp._options import Format, Hadamard, format_of
from preamp._quantized import Quantized, flatten, unchecked, unflatten
from preamp._torch.framework import framework
from preamp._torch.operators import TAGS, library


def _flatten_with_keys(quantized: Quantized) -> tuple[list[tuple[Any, Any]], Any]:
    members, context = flatten(quantized)
    return [(_pytree.GetAttrKey(name), member) for name, member in zip(context[0], members, strict=True)], context


def _dump(context: Any) -> Any:
    names, format, rotation, inverse = context
    return [names, format._fields(), rotation and rotation._fields(), inverse]


def _undump(dumped: Any) -> Any:
    names, format, rotation, inverse = dumped
    return tuple(names), Format(**format), rotation and Hadamard(**rotation), inverse


_pytree.register_pytree_node(
    Quantized,
    flatten,
    lambda members, context: unflatten(context, members),
    serialized_type_name="preamp.Quantized",
    to_dumpable_context=_dump,
    from_dumpable_context=_undump,
    flatten_with_keys_fn=_flatten_with_keys,
)


def _matmul(left: str, right: str, *arguments: Any) -> Tensor:
    """An operator, since the choice of a GEMM depends on addresses and on the row count."""
    a, b = unchecked(format_of(left), *arguments[:3]), unchecked(format_of(right), *arguments[3:6])
    return framework.matmul(a, b, *arguments[6:])


def _matmul_fake(left: str, right: str, a: Tensor, *arguments: Any) -> Tensor:
    return a.new_empty((math.prod(a.shape[:-1]), arguments[2].shape[0]), dtype=getattr(torch, arguments[-1]))


_OPERANDS = ", ".join(f"Tensor {side}, Tensor {side}_scales, Tensor? {side}_global_scale" for side in "ab")
library.define(f"matmul(str a_format, str b_format, {_OPERANDS}, Tensor? bias, str dtype) -> Tensor", tags=TAGS)
library.impl("matmul", _matmul, "CompositeExplicitAutograd")
torch.library.register_fake("preamp::matmul", _matmul_fake, lib=library)
