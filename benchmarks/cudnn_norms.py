"""cuDNN's norms of [rows, width] tensors, through its graph interface."""

import functools
from collections.abc import Callable
from typing import Any

import cudnn
import torch
from torch import Tensor

from benchmarks.cases import EPS

_TYPES = {
    torch.bfloat16: cudnn.data_type.BFLOAT16,
    torch.float16: cudnn.data_type.HALF,
    torch.float32: cudnn.data_type.FLOAT,
}
_handle = functools.cache(cudnn.create_handle)


class _Graph:
    """Its nodes have the names of the tensors that `bind` takes."""

    def __init__(self, head: str, rows: int, width: int, dtype: torch.dtype, result: str) -> None:
        """`result` is plain, fp8 or gradients."""
        wide = _TYPES[torch.float32]
        self.graph = cudnn.pygraph(handle=_handle(), intermediate_data_type=wide, compute_data_type=wide)
        self.nodes: dict[str, Any] = {}
        operands = {"input": self._input("x", rows, width, dtype), "scale": self._input("weight", 1, width, dtype)}
        if result == "gradients":
            operands["grad"] = self._input("grad", rows, width, dtype)
            operands["inv_variance"] = self._input("inverse_rms", rows, 1)
            if head == "rms_norm":
                outputs = self.graph.rmsnorm_backward(**operands, has_dbias=False)[:2]
            else:
                outputs = self.graph.layernorm_backward(**operands, mean=self._input("mean", rows, 1))
        else:
            operands["epsilon"] = self._input("eps", 1, 1, is_pass_by_value=True)
            operands["norm_forward_phase"] = cudnn.norm_forward_phase.INFERENCE
            if head == "rms_norm":
                y = self.graph.rmsnorm(**operands)[0]
            else:
                y = self.graph.layernorm(**operands, bias=self._input("bias", 1, width, dtype))[0]
            outputs = [self.graph.mul(y, self._input("scale", 1, 1)) if result == "fp8" else y]
        for name, node in zip(("out", "weight_grad", "bias_grad"), outputs, strict=False):
            self.nodes[name] = node.set_output(True).set_data_type(
                cudnn.data_type.FP8_E4M3 if result == "fp8" else _TYPES[dtype]
            )
        self.graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])

    def _input(self, name: str, rows: int, width: int, dtype: torch.dtype = torch.float32, **options: Any) -> Any:
        dim, stride = [rows, width, 1, 1], [width, 1, width, width]
        self.nodes[name] = self.graph.tensor(dim=dim, stride=stride, data_type=_TYPES[dtype], **options)
        return self.nodes[name]

    def bind(self, **tensors: Tensor | None) -> Callable[[], None]:
        bound = {node: tensors[name] for name, node in self.nodes.items()}
        workspace = torch.empty(self.graph.get_workspace_size(), dtype=torch.uint8, device="cuda")

        def call() -> None:
            cudnn.set_stream(handle=_handle(), stream=torch.cuda.current_stream().cuda_stream)
            self.graph.execute(bound, workspace, handle=_handle())

        return call


_graph = functools.cache(_Graph)


def forward(head: str, x: Tensor, weight: Tensor, bias: Tensor, scale: Tensor | None = None) -> Callable[[], None]:
    """With a scale the result is FP8."""
    out = torch.empty_like(x, dtype=None if scale is None else torch.float8_e4m3fn)
    graph = _graph(head, *x.shape, x.dtype, "plain" if scale is None else "fp8")
    return graph.bind(x=x, weight=weight, bias=bias, scale=scale, eps=torch.full((1, 1, 1, 1), EPS), out=out)


def backward(head: str, x: Tensor, weight: Tensor, grad: Tensor) -> Callable[[], None]:
    variance, mean = torch.var_mean(x.float(), 1, correction=0)
    statistics = {"mean": mean, "inverse_rms": (variance + (mean.square() if head == "rms_norm" else 0) + EPS).rsqrt()}
    outputs = {
        "out": torch.empty_like(x),
        "weight_grad": torch.empty_like(weight),
        "bias_grad": torch.empty_like(weight),
    }
    return _graph(head, *x.shape, x.dtype, "gradients").bind(x=x, weight=weight, grad=grad, **statistics, **outputs)
