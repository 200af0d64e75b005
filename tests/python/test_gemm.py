"""preamp.matmul, and FP8 results in PyTorch's scaled GEMM as they are."""

import pytest
import torch

import preamp
from helpers import DTYPES, FORMAT_NAMES, activations, randn, short


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fp8_tensor", "fp8_row", "fp8_1x128"])
def test_scaled_mm_equals_the_product_of_dequantized_operands(name):
    capability = torch.cuda.get_device_capability()
    if capability < (8, 9) or (name == "fp8_1x128" and capability != (9, 0)):
        pytest.skip(f"this GPU has no GEMM for {name}")
    a = preamp.rms_norm(activations(132, 1024, device="cuda"), rotate=128, quantize=name)
    b = preamp.quantize(activations(256, 1024, device="cuda"), name, rotate=128)
    product = torch._scaled_mm(a.data, b.data.t(), a.scales, b.scales.t(), out_dtype=torch.bfloat16)
    exact = a.dequantize().double() @ b.dequantize().double().t()
    # Rounding the product to bfloat16 costs up to 2^-8.
    assert ((product - exact).norm(dim=1) / exact.norm(dim=1)).max() < 2**-8


PAIRS = [
    *((name, name) for name in FORMAT_NAMES),
    ("fp8_1x128", "fp8_128x128"),
    (preamp.Format("fp8_1x128", layout="linear"), preamp.Format("fp8_128x128", layout="linear")),
    (preamp.Format("fp8_tensor", element="e5m2"), "fp8_tensor"),
    (preamp.Format("fp8_row", element="e5m2"), preamp.Format("fp8_row", element="e5m2")),
    ("mxfp8", "nvfp4"),
]


@pytest.mark.parametrize("formats", PAIRS, ids=lambda pair: "-".join(map(short, pair)))
@pytest.mark.parametrize(
    ("rows", "width", "columns"), [((3, 43), 640, 256), ((1,), 72, 128), ((), 256, 48), ((0,), 32, 7)]
)
def test_matmul_is_the_product_of_dequantized_operands(formats, rows, width, columns, device):
    a = preamp.quantize(randn(*rows, width, device=device), formats[0], rotate=8)
    b = preamp.quantize(randn(columns, width, device=device), formats[1], rotate=8)
    exact = a.dequantize().double() @ b.dequantize().double().T
    for dtype in DTYPES:
        for bias in (None, randn(columns, device=device, dtype=dtype)):
            product, expected = preamp.matmul(a, b, bias=bias, dtype=dtype), exact if bias is None else exact + bias
            assert (product.dtype, product.shape) == (dtype, expected.shape)
            # Hopper's FP8 tensor cores keep about 14 bits of a partial sum.
            assert (product - expected).norm() <= (torch.finfo(dtype).eps / 2 + 2**-11) * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("formats", [*PAIRS[:3], *PAIRS[7:10]], ids=lambda pair: "-".join(map(short, pair)))
def test_matmul_takes_the_scaled_gemm_on_hopper(formats, monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    x, w = randn(131, 384, device="cuda"), randn(256, 384, device="cuda")
    exact = x.double() @ w.double().T
    monkeypatch.delattr(preamp.Quantized, "dequantize")

    def program(x):
        return preamp.matmul(preamp.quantize(x, formats[0]), preamp.quantize(w, formats[1]))

    torch.compiler.reset()
    for run in (program, torch.compile(program, fullgraph=True, dynamic=True)):
        assert (run(x) - exact).norm() < 0.08 * exact.norm()


def test_matmul_refuses_operands_that_do_not_belong_together():
    x, matrix = torch.randn(4, 32), torch.eye(16)

    def operand(rotation, **options):
        return preamp.hadamard(x, rotation, quantize="mxfp8", **options)

    signed, plain = preamp.Hadamard(2, signs=[1, -1]), preamp.quantize(x, "mxfp8")
    for a, b in [(2, 4), (2, signed), (matrix, 16), (matrix, -matrix)]:
        with pytest.raises(ValueError, match="must have the same rotation"):
            preamp.matmul(operand(a), operand(b))
    for a, b in [(operand(signed), operand(signed, inverse=True)), (plain, operand(2))]:
        with pytest.raises(ValueError, match="must have the same rotation"):
            preamp.matmul(a, b)
    assert torch.equal(preamp.matmul(operand(matrix), operand(matrix.clone())), preamp.matmul(plain, plain))
    assert torch.equal(preamp.matmul(operand(None), operand(32)), preamp.matmul(operand(32), operand(32)))
    with pytest.raises(ValueError, match=r"b must have shape \[n, 32\]"):
        preamp.matmul(plain, preamp.quantize(x[:, :16], "mxfp8"))
    with pytest.raises(ValueError, match=r"bias must have shape \[4\]"):
        preamp.matmul(plain, plain, bias=x[0])
    with pytest.raises(TypeError, match=r"b must be a preamp\.Quantized"):
        preamp.matmul(plain, x)
