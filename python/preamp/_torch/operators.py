"""The two operators, which any launch becomes under a trace, a dispatch mode or a tensor subclass.

Both take the text of a native function and the roles of its arguments. `call` allocates its results, whose sizes it
is given; `call_into` writes the caller's tensors.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from preamp import _native
from preamp._arrays import Arguments, New
from preamp._torch.launch import allocate, anchor_of, launch
from preamp._tracing import constant

_READ, _WRITE = "read", "write"

library = torch.library.Library("preamp", "DEF")
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
library.define("call(str function, str roles, Tensor[] reads, SymInt[] sizes) -> Tensor[]", tags=TAGS)
library.define("call_into(str function, str roles, Tensor[] reads, Tensor(a!)[] writes) -> ()", tags=TAGS)


def call_operator(function: str, arguments: Arguments, written: Sequence[str]) -> Arguments:
    news = [name for name, value in arguments.items() if isinstance(value, New)]
    filled = dict(arguments)
    if written:
        for name in news:
            filled[name] = allocate(arguments[name], arguments, anchor_of(arguments))
    roles = tuple((name, _role(value, name in written or name in news)) for name, value in filled.items())
    reads, writes = ([filled[name] for name, role in roles if role == wanted] for wanted in (_READ, _WRITE))
    if written:
        # With dynamic shapes, Inductor loses the offset of a view that an operator writes.
        copies = [tensor if tensor._base is None else tensor.clone() for tensor in writes]
        torch.ops.preamp.call_into(function, _roles_text(roles), _as_bytes(reads), _as_bytes(copies))
        for tensor, copy in zip(writes, copies, strict=True):
            if copy is not tensor:
                tensor.copy_(copy)
    else:
        sizes = [size for name in news for size in arguments[name].shape]
        filled.update(zip(news, torch.ops.preamp.call(function, _roles_text(roles), reads, sizes), strict=True))
    return filled


def _as_bytes(tensors: list[Tensor]) -> list[Tensor]:
    """Inductor cannot compile an operator that writes in place and has an E8M0 tensor."""
    return [tensor.view(torch.uint8) if tensor.dtype is torch.float8_e8m0fnu else tensor for tensor in tensors]


def _role(value: Any, is_output: bool) -> Any:
    if isinstance(value, Tensor):
        return _WRITE if is_output else _READ
    return (len(value.shape), value.dtype, value.layout) if isinstance(value, New) else (value,)


@constant
def _roles_text(roles: tuple[Any, ...]) -> str:
    return json.dumps({name: role for name, role in roles if role != (None,)}, separators=(",", ":"))


class Roles:
    """Turns the arguments of an operator back into those of its native function."""

    def __init__(self, function: str, text: str) -> None:
        roles = json.loads(text)
        self.reads, self.writes = ([name for name in roles if roles[name] == wanted] for wanted in (_READ, _WRITE))
        self.news = {name: role for name, role in roles.items() if isinstance(role, list) and len(role) > 1}
        fixed = {name: role[0] if len(role) == 1 else None for name, role in roles.items()}
        self.template = _native.in_order(_native.function(function).name, fixed)

    def arguments(self, reads: list[Tensor], writes: Sequence[Tensor] = (), sizes: Sequence[int] = ()) -> Arguments:
        arguments = self.template.copy()
        arguments.update(zip(self.reads + self.writes, (*reads, *writes), strict=True))
        start = 0
        for name, (rank, dtype, layout) in self.news.items():
            arguments[name] = New(tuple(sizes[start : start + rank]), dtype, layout)
            start += rank
        return arguments


roles_of = functools.lru_cache(maxsize=1024)(Roles)


def _call(function: str, roles: str, reads: list[Tensor], sizes: list[int]) -> list[Tensor]:
    known = roles_of(function, roles)
    filled = launch(function, known.arguments(reads, sizes=sizes), list(known.news))
    return [filled[name] for name in known.news]


def _call_fake(function: str, roles: str, reads: list[Tensor], sizes: list[int]) -> list[Tensor]:
    known = roles_of(function, roles)
    arguments = known.arguments(reads, sizes=sizes)
    return [allocate(arguments[name], arguments, anchor_of(arguments)) for name in known.news]


def _call_into(function: str, roles: str, reads: list[Tensor], writes: list[Tensor]) -> None:
    launch(function, roles_of(function, roles).arguments(reads, writes), [])


library.impl("call", _call, "CompositeExplicitAutograd")
library.impl("call_into", _call_into, "CompositeExplicitAutograd")
torch.library.register_fake("preamp::call", _call_fake, lib=library)
torch.library.register_fake("preamp::call_into", lambda *arguments: None, lib=library)
