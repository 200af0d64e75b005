"""For each library, how it runs a case on one set of inputs; None if it has no way to."""

import functools
import importlib.util
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import preamp
from benchmarks import formulation
from benchmarks.cases import EPS, Case, Inputs

Call = Callable[[], object]


def with_preamp(case: Case, inputs: Inputs) -> Call:
    x, weight, bias = inputs.x, inputs.weight, inputs.bias
    rotate, format = case.chain.rotate, case.chain.format
    residual = inputs.residual if case.chain.residual else None
    scale = inputs.scale if case.chain.has_scale else None
    if case.chain.head == "rms_norm":
        return lambda: preamp.rms_norm(x, weight, residual=residual, rotate=rotate, quantize=format, scale=scale)
    if case.chain.head == "layer_norm":
        return lambda: preamp.layer_norm(x, weight, bias, eps=EPS)
    if case.chain.head == "silu":
        gate, up = x.chunk(2, 1)
        return lambda: preamp.glu(gate, up, quantize=format)
    if format is None:
        return lambda: preamp.hadamard(x, rotate)
    return lambda: preamp.quantize(x, format, rotate=rotate, scale=scale)


def with_eager(case: Case, inputs: Inputs) -> Call:
    if case.chain.name == "rms_norm":
        x, weight, shape = inputs.x, inputs.weight, (case.width,)
        return lambda: torch.nn.functional.rms_norm(x, shape, weight, EPS)
    matrix = formulation.sylvester(case.chain.rotate or 1, case.device)
    return lambda: formulation.evaluate(case.chain, inputs, matrix)


@functools.cache
def _compiled(case: Case) -> Callable[..., object]:
    # Dynamo checks every variant of a code object on each call, so each case gets a code object of its own.
    evaluate = types.FunctionType(formulation.evaluate.__code__.replace(), vars(formulation))
    return torch.compile(evaluate, fullgraph=True, dynamic=False, options={"coordinate_descent_tuning": True})


def with_compile(case: Case, inputs: Inputs) -> Call:
    compiled, matrix = _compiled(case), formulation.sylvester(case.chain.rotate or 1, case.device)
    return lambda: compiled(case.chain, inputs, matrix)


def with_flashinfer(case: Case, inputs: Inputs) -> Call | None:
    import flashinfer

    x, weight, scale = inputs.x, inputs.weight, inputs.scale
    name = case.chain.name
    if case.chain.residual:
        # These work in place, on copies that no other library sees.
        x, residual = x.clone(), inputs.residual.clone()

    def quantize_groups(y: Tensor) -> object:
        quantize = flashinfer.quantization.fp8_quantization.per_token_group_quant_8bit
        return quantize(y, 128, column_major_scales=True, scale_tma_aligned=True, backend="cuda")

    if name == "rms_norm":
        return lambda: flashinfer.rmsnorm(x, weight, EPS)
    if name == "layer_norm":
        gain, shift = weight.float(), inputs.bias.float()
        return lambda: flashinfer.layernorm(x, gain, shift, EPS)
    if name == "add, rms_norm":
        return lambda: flashinfer.fused_add_rmsnorm(x, residual, weight, EPS)
    if name == "rms_norm, fp8_tensor":
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        return lambda: flashinfer.norm.rmsnorm_quant(codes, x, weight, scale, EPS)
    if name == "add, rms_norm, fp8_1x128" and case.width % 256 == 0:
        codes, normed = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty_like(x)
        scales = scale.new_empty(case.width // 128, case.rows + -case.rows % 4)
        return lambda: flashinfer.norm.fused_add_rmsnorm_fp8_block_quant(codes, scales, normed, x, residual, weight)
    if name == "fp8_1x128" and case.width % 128 == 0:
        return lambda: quantize_groups(x)
    if name == "silu, fp8_1x128" and case.width % 256 == 0:
        return lambda: quantize_groups(flashinfer.silu_and_mul(x))
    if name == "nvfp4" and torch.cuda.get_device_capability() >= (10, 0):
        multiplier = scale.reciprocal()
        return lambda: flashinfer.fp4_quantize(x, multiplier)
    return None


def with_liger(case: Case, inputs: Inputs) -> Call | None:
    from liger_kernel.transformers import functional

    x, residual, weight, bias, _ = inputs
    return {
        "rms_norm": lambda: functional.liger_rms_norm(x, weight, EPS),
        "layer_norm": lambda: functional.liger_layer_norm(x, weight, bias, EPS),
        "add, rms_norm": lambda: functional.liger_fused_add_rms_norm(x, residual, weight, EPS),
    }.get(case.chain.name)


def with_quack(case: Case, inputs: Inputs) -> Call | None:
    from quack.rmsnorm import layernorm_fwd, rmsnorm_fwd

    x, residual, weight, bias, _ = inputs
    gain, shift = weight.float(), bias.float()
    return {
        "rms_norm": lambda: rmsnorm_fwd(x, weight, eps=EPS),
        "layer_norm": lambda: layernorm_fwd(x, gain, shift, EPS),
        "add, rms_norm": lambda: rmsnorm_fwd(x, weight, residual=residual, eps=EPS),
    }.get(case.chain.name)


@functools.cache
def _cudnn_graph(case: Case) -> tuple[Any, Any, dict[str, Any]]:
    import cudnn

    types, chain, handle = cudnn.data_type, case.chain, cudnn.create_handle()
    graph = cudnn.pygraph(handle=handle, intermediate_data_type=types.FLOAT, compute_data_type=types.FLOAT)
    nodes: dict[str, Any] = {}

    def node(name: str, rows: int, width: int, dtype: Any = types.BFLOAT16, **options: Any) -> Any:
        nodes[name] = graph.tensor(dim=[rows, width, 1, 1], stride=[width, 1, width, width], data_type=dtype, **options)
        return nodes[name]

    x, weight = node("x", case.rows, case.width), node("weight", 1, case.width)
    eps, phase = node("eps", 1, 1, types.FLOAT, is_pass_by_value=True), cudnn.norm_forward_phase.INFERENCE
    if chain.head == "rms_norm":
        y = graph.rmsnorm(norm_forward_phase=phase, input=x, scale=weight, epsilon=eps)[0]
    else:
        y = graph.layernorm(
            norm_forward_phase=phase, input=x, scale=weight, bias=node("bias", 1, case.width), epsilon=eps
        )[0]
    if chain.format:
        y = graph.mul(y, node("scale", 1, 1, types.FLOAT))
    nodes["y"] = y.set_output(True).set_data_type(types.FP8_E4M3 if chain.format else types.BFLOAT16)
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph, handle, nodes


def with_cudnn(case: Case, inputs: Inputs) -> Call | None:
    import cudnn

    if case.chain.name not in ("rms_norm", "layer_norm", "rms_norm, fp8_tensor"):
        return None
    graph, handle, nodes = _cudnn_graph(case)
    y = torch.empty_like(inputs.x, dtype=torch.float8_e4m3fn if case.chain.format else None)
    tensors = inputs._asdict() | {"y": y, "eps": torch.full((1, 1, 1, 1), EPS)}
    bound = {node: tensors[name] for name, node in nodes.items()}
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=case.device)

    def call() -> None:
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute(bound, workspace, handle=handle)

    return call


CONTENDERS: dict[str, Callable[[Case, Inputs], Call | None]] = {
    "preamp": with_preamp,
    "eager": with_eager,
    "compile": with_compile,
    "flashinfer": with_flashinfer,
    "liger_kernel": with_liger,
    "cudnn": with_cudnn,
    "quack": with_quack,
}


def installed(device: str) -> list[str]:
    peers = [name for name in list(CONTENDERS)[3:] if device == "cuda" and importlib.util.find_spec(name)]
    return list(CONTENDERS)[:3] + peers
