"""Draws calls at random, and checks the six guarantees against the reference back end.

A seed fixes a recipe and its tensors' layouts, and then cases of row counts and values, which share its kernels.
As a script: differential.py DEVICE FIRST_SEED SEEDS CASES
"""

import dataclasses
import random
import re
import sys

import torch
from torch.nn.functional import pad

import preamp
from helpers import DTYPES, FORMATS, SQUARE_FORMATS, Guarded, assert_same_bits, restride, tensors_of

CASES_PER_SEED = 50
WIDTHS = [1, 2, 4, 12, 30, 64, 80, 130, 256, 769, 896, 1027, 1536, 2880, 4096, 4098, 7168, 11008, 16384, 40000, 65536]
BLOCKS = [2, 4, 12, 16, 20, 32, 64, 128, 256, 512]
ROW_COUNTS = [0, 1, 2, 3, 7, 33, 127, 128, 129, 300]
MOST_ELEMENTS = 2**21
# How a tensor lies: elements into its buffer, spare elements after each row, and the step along a row.
DENSE = (0, 0, 1)
LAYOUTS = [DENSE] * 5 + [(1, 0, 1), (0, 1, 1), (0, 64, 1), (3, 5, 1), (0, 0, 2)]


@dataclasses.dataclass
class Recipe:
    call: str
    width: int
    tensors: dict  # a dtype and a layout for each keyword
    options: dict  # of the first stage
    rotation: preamp.Hadamard | None
    format: preamp.Format | None
    quantizing: dict
    output_layout: tuple

    @property
    def is_norm(self):
        return self.call.endswith("norm")

    @property
    def scales_span_rows(self):
        measured = self.format.name in ("fp8_tensor", "nvfp4") and "scale" not in self.quantizing
        return measured or self.format.square_blocks


def draw_recipe(choose):
    def sometimes(**options):
        return {name: value for name, value in options.items() if choose([False, False, False, True])}

    call, width, dtype = (
        choose(["rms_norm", "layer_norm"] * 2 + ["glu", "hadamard", "quantize"]),
        choose(WIDTHS),
        choose(DTYPES),
    )
    names, options = ["gate", "up"] if call == "glu" else ["x"], {}
    if call == "glu":
        options = {"activation": choose(["silu", "gelu", "gelu_tanh", "sigmoid"])}
    elif call.endswith("norm"):
        names += [
            *choose([[], ["weight"], ["weight", "bias"]]),
            *choose([[], [], ["residual"], ["residual"], ["gate"]]),
        ]
        names += choose([[]] * 5 + [["ada_scale", "ada_shift"]])
        options = sometimes(zero_centered=True, dtype=choose(DTYPES), eps=1e-3)
        options |= sometimes(gate_position="before") if "gate" in names else {}
    tensors = {name: (choose([dtype] * 6 + DTYPES), choose(LAYOUTS)) for name in names}
    rotation = None
    blocks = [block for block in BLOCKS if width % block == 0] + [width] * (width % 64 == 0 and width != 40000)
    if blocks and (call == "hadamard" or choose([False, True])):
        block = choose(blocks)
        signs = [choose([1, -1]) for _ in range(block)]
        rotation = preamp.Hadamard(block, **sometimes(signs=signs, gain=0.25, family="quarot"))
    formats = [format for format in FORMATS + SQUARE_FORMATS if format.element != "e2m1" or width % 2 == 0]
    format = choose(formats) if call == "quantize" or choose([False, True, True]) else None
    quantizing = {}
    if format is not None and format.name not in ("fp8_row", "int8_row"):
        quantizing = sometimes(columnwise=choose([True, 16]))
        if format.name in ("fp8_tensor", "nvfp4") and format.scale_rounding is None:
            quantizing |= sometimes(scale=0.01)
    if call == "hadamard" and rotation is None:
        rotation = preamp.Hadamard(1)
    return Recipe(call, width, tensors, options, rotation, format, quantizing, choose(LAYOUTS[:-1]))


def draw_inputs(recipe, rows, choose, device, special):
    """Dense. With `special`, some rows are zero, huge or tiny, or have a NaN or an infinity."""
    inputs = {}
    for name, (dtype, _) in recipe.tensors.items():
        values = torch.randn((recipe.width,) if name in ("weight", "bias", "ada_shift") else (rows, recipe.width))
        if special and rows > 0 and name in ("x", "residual", "up"):
            info = torch.finfo(dtype)
            for factor in (0, info.max / 64, info.smallest_normal, 1e-3):
                values[choose(range(rows))] *= factor
            values = values.clamp(-info.max / 8, info.max / 8)
            for poison in choose([(), (torch.nan,), (torch.inf, -torch.inf)]):
                values[choose(range(rows)), choose(range(recipe.width))] = poison
        inputs[name] = values.to(dtype).to(device)
    return inputs


def laid_out(recipe, inputs):
    def place(tensor, offset, gap, step):
        strides = (recipe.width * step + gap, step)[-tensor.ndim :]
        return restride(tensor, strides, offset, gaps=torch.nan) if tensor.numel() else tensor

    return {name: place(tensor, *recipe.tensors[name][1]) for name, tensor in inputs.items()}


def fused(recipe, inputs, **more):
    """The result and any sum."""
    stages = {"rotation" if recipe.call == "hadamard" else "rotate": recipe.rotation}
    stages["format" if recipe.call == "quantize" else "quantize"] = recipe.format
    result = getattr(preamp, recipe.call)(**inputs, **recipe.options, **stages, **recipe.quantizing, **more)
    return result if isinstance(result, tuple) else (result,)


def assert_same(actual, expected):
    """The same bits, but for those of a NaN in an unquantized result."""
    for a, b in zip(actual, expected, strict=True):
        if isinstance(a, preamp.Quantized):
            assert_same_bits(a, b)
            assert_same(*([] if q.columnwise is None else [q.columnwise] for q in (a, b)))
        else:
            assert torch.equal(a.isnan(), b.isnan())
            assert_same_bits(*(tensor.masked_fill(tensor.isnan(), 0) for tensor in (a, b)))


def assert_within_rounding(actual, reference, block=1, floor=0.0, noise=2**-19):
    """Each is rounded once, after sums of terms as large as the largest of a `block` of results, or as `floor`."""
    info = torch.finfo(actual.dtype)
    assert not (actual.isnan() & reference.isfinite()).any(), "a NaN came from nowhere"
    assert not (reference.isnan() & actual.isfinite()).any(), "a NaN was hidden"
    comparable = ~(actual.isnan() | reference.isnan())
    a, b = (tensor.double().nan_to_num(0).clamp(-info.max, info.max) for tensor in (actual, reference))
    largest = b.abs().unflatten(-1, (-1, block)).amax(-1).repeat_interleave(block, -1).clamp(min=floor)
    allowed = info.eps * (b.abs() + info.smallest_normal) + noise * largest + 2**-126
    assert ((a - b).abs() <= allowed)[comparable].all(), f"{((a - b).abs() / allowed)[comparable].max()} times too far"


def checked_stage(call, *inputs, tolerance, **options):
    actual, reference = (call(*inputs, backend=backend, **options) for backend in ("fast", "reference"))
    assert_within_rounding(actual, reference, **tolerance)
    return actual


def checked_gate(gate, up, **options):
    # Far out in an activation's tail, its exponential magnifies the rounding of its argument a hundredfold.
    return checked_stage(preamp.glu, gate, up, tolerance={"noise": 2**-16}, **options)


def checked_norm(recipe, x, residual=None, gate=None, **affine):
    options = {"dtype": x.dtype} | recipe.options
    before, total = options.pop("gate_position", None) == "before", []
    if residual is not None:
        total = [x := (x.float() + residual.float()).to(residual.dtype)]
    if before:
        x = checked_gate(gate, x)
    tolerance = {"block": recipe.width, "floor": 8.0}
    y = checked_stage(getattr(preamp, recipe.call), x, tolerance=tolerance, **affine, **options)
    return (y if gate is None or before else checked_gate(gate, y).to(y.dtype)), *total


def check_stages(recipe, inputs):
    """Returns the results of the stages called one after another, each of which agrees with the reference."""
    if recipe.is_norm:
        y, *total = checked_norm(recipe, **inputs)
    else:
        y, total = checked_gate(**inputs, **recipe.options) if recipe.call == "glu" else inputs["x"], []
    if recipe.rotation is not None:
        y = checked_stage(preamp.hadamard, y, recipe.rotation, tolerance={"block": recipe.rotation.block})
    if recipe.format is None:
        return y, *total
    quantized = preamp.quantize(y.cpu(), recipe.format, backend="reference", **recipe.quantizing)
    if recipe.quantizing.get("columnwise") == 16:
        columns = pad(y.T, (0, -len(y) % 16)).contiguous()
        quantized.columnwise = preamp.quantize(preamp.hadamard(columns, 16).cpu(), recipe.format, backend="reference")
    return quantized, *total


def guarded_outputs(recipe, expected, guarded):
    offset, gap, _ = recipe.output_layout
    result, *total = expected
    outputs = {"residual_out": guarded.tensor(result.shape, total[0].dtype, offset, gap)} if total else {}
    if recipe.format is None:
        return outputs | {"out": guarded.tensor(result.shape, result.dtype, offset, gap)}
    out = guarded.quantized(result.shape, recipe.format, offset, gap)
    if result.columnwise is not None:
        out.columnwise = guarded.quantized(result.columnwise.shape, recipe.format, offset, gap)
    return outputs | {"out": out}


def check_rows_alone(recipe, inputs, results, start):
    some = {name: tensor[start:] if tensor.ndim == 2 else tensor for name, tensor in inputs.items()}
    for part, whole in zip(fused(recipe, some), results, strict=True):
        if isinstance(whole, torch.Tensor):
            assert_same([part], [whole[start:]])
        elif not recipe.scales_span_rows:
            assert_same_bits(part.data, whole.data[start:])


def check_replay(recipe, inputs, outputs, results):
    """A capture fails if a call waits or allocates."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = fused(recipe, inputs, **outputs)
    for tensor in tensors_of(replayed):
        tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).fill_(-1)
    graph.replay()
    assert_same(replayed, results)


def check_gradients(recipe, inputs, placed):
    def gradients(tensors, **more):
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
        results = fused(recipe, leaves, **more)
        generator = torch.Generator().manual_seed(0)
        grads = [torch.randn(result.shape, generator=generator).to(result) for result in results]
        return torch.autograd.grad(results, list(leaves.values()), grads)

    actual, exact = gradients(placed), gradients(inputs, backend="reference")
    assert_same(gradients(placed), actual)
    # A narrow row's gradient is a small difference of large terms.
    if recipe.width < 12:
        return
    narrowest = max(torch.finfo(tensor.dtype).eps for tensor in (*actual, *fused(recipe, inputs)))
    for ours, theirs in zip(actual, exact, strict=True):
        assert (ours.double() - theirs.double()).norm() <= (narrowest + 2**-17) * theirs.double().norm()


def check_case(recipe, inputs, start, special, captures=False):
    """The rows from `start` on are also run alone."""
    placed, guarded = laid_out(recipe, inputs), Guarded(next(iter(inputs.values())).device)
    expected = check_stages(recipe, inputs)
    outputs = guarded_outputs(recipe, expected, guarded)
    results = fused(recipe, placed, **outputs)
    assert_same(results, expected)
    check_rows_alone(recipe, inputs, results, start)
    if captures:
        check_replay(recipe, placed, outputs, expected)
    if recipe.format is None and not special:
        check_gradients(recipe, inputs, placed)
    guarded.assert_guards_intact()
    assert_same(placed.values(), inputs.values())


def check_seed(seed, device, cases=CASES_PER_SEED, captures=True):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    recipe = draw_recipe(choose)
    for case in range(cases):
        rows, special = choose([rows for rows in ROW_COUNTS if rows * recipe.width <= MOST_ELEMENTS]), case % 2 == 1
        inputs, replays = (
            draw_inputs(recipe, rows, choose, device, special),
            device == "cuda" and case == 0 and rows > 0,
        )
        try:
            check_case(recipe, inputs, choose(range(rows + 1)), special, captures and replays)
        except AssertionError as error:
            described = re.sub(r"signs=\(.*?\)", "signs", str(recipe))
            raise AssertionError(f"seed {seed}, case {case}, {rows} rows: {described}") from error


if __name__ == "__main__":
    first, seeds, cases = map(int, sys.argv[2:])
    for seed in range(first, first + seeds):
        # A sanitizer runs this without the memory pool that a capture needs.
        check_seed(seed, sys.argv[1], cases, captures=False)
