"""FP8 results go into PyTorch's scaled GEMM as they are."""

import pytest
import torch

import preamp
from helpers import activations

pytestmark = pytest.mark.gpu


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
