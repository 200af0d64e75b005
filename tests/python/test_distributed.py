"""Two gloo ranks against one: DTensor, FSDP2, and scales that are measured over a group."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import preamp
from helpers import activations, assert_same_bits, bytes_of
from programs import DIFFERENTIABLE, inputs_of, leaves


def check_sharded_rows_and_columns(mesh):
    for name, program in DIFFERENTIABLE.items():
        for placement in (Shard(0), Shard(1)):
            whole = [tensor.detach().float().requires_grad_() for tensor in inputs_of(7, "cpu")]
            places = (placement, placement, Replicate())
            shards = [
                distribute_tensor(t.detach(), mesh, [p]).requires_grad_() for t, p in zip(whole, places, strict=True)
            ]
            actual, expected = leaves(program(*shards)), leaves(program(*whole))
            for results in ([result.full_tensor() for result in actual], expected):
                sum(result.sin().sum() for result in results).backward()
            for result, exact in zip(actual, expected, strict=True):
                torch.testing.assert_close(result.full_tensor(), exact)
            for shard, tensor in zip(shards, whole, strict=True):
                if tensor.grad is not None:
                    torch.testing.assert_close(shard.grad.full_tensor(), tensor.grad, rtol=1e-4, atol=1e-4)
            if name == "rms_norm":
                kept = (Shard(0), Partial()) if placement == Shard(0) else (Replicate(), Replicate())
                assert (*actual[0].placements, *shards[2].grad.placements) == kept


def check_partial_sums_outputs_and_compiling(mesh):
    x, y, w = inputs_of(8, "cpu")
    halves = DTensor.from_local(x / 2, mesh, [Partial()])
    assert_same_bits(preamp.rms_norm(halves).full_tensor(), preamp.rms_norm(x))
    rows, residual = (distribute_tensor(tensor.clone(), mesh, [Shard(0)]) for tensor in (x, y))
    weight = distribute_tensor(w, mesh, [Replicate()])
    compiled = torch.compile(lambda x, w: preamp.layer_norm(x, w), fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(rows, weight).full_tensor(), preamp.layer_norm(x, w))
    assert preamp.rms_norm(rows, weight, residual=residual, residual_out=residual)[1] is residual
    assert_same_bits(residual.full_tensor(), x + y)
    with pytest.raises(TypeError, match="weight must be a DTensor"):
        preamp.rms_norm(rows, w)


def check_shared_scales(mesh):
    rank, group = mesh.get_rank(), mesh.get_group()
    x = activations(64, 256, device="cpu")
    for own_rows in (slice(32 * rank, 32 * rank + 32), slice(64 * rank, 64)):
        for format, columnwise in (("fp8_tensor", True), ("nvfp4", 16)):
            options, amax = {"quantize": format, "columnwise": columnwise}, torch.zeros(2)
            whole = preamp.rms_norm(x, amax=amax[0], **options)
            part = preamp.rms_norm(x[own_rows], amax=amax[1], amax_group=group, **options)
            assert amax[0] == amax[1]
            assert_same_bits(part.dequantize(), whole.dequantize()[own_rows])
            assert_same_bits(part.columnwise.dequantize(), whole.columnwise.dequantize()[:, own_rows])
    whole = preamp.quantize(x, "fp8_tensor")
    compiled = torch.compile(preamp.quantize, fullgraph=True, backend="aot_eager")
    for part in (
        preamp.quantize(distribute_tensor(x, mesh, [Shard(0)]), "fp8_tensor"),
        compiled(x.chunk(2)[rank], "fp8_tensor", amax_group=group),
    ):
        assert torch.equal(bytes_of(part.data), bytes_of(whole.data.chunk(2)[rank]))
        assert part.scales == whole.scales
    x[0, 0] = torch.nan
    assert preamp.quantize(x.chunk(2)[rank], "fp8_tensor", amax_group=group).scales.isnan()


def check_fully_sharded_training(mesh):
    """The ranks' batches end on a block of the column-wise copies, so each has the scales that one rank would."""
    layers = [preamp.nn.NormLinear(64, 96, bias=True, format="mxfp8"), preamp.nn.LayerNorm(96), preamp.nn.RMSNorm(96)]
    alone = torch.nn.Sequential(*layers)
    sharded = copy.deepcopy(alone)
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    x, target = torch.randn(64, 64), torch.randn(64, 96)
    (alone(x) - target).square().mean().backward()
    (sharded(x.chunk(2)[mesh.get_rank()]) - target.chunk(2)[mesh.get_rank()]).square().mean().backward()
    for ours, theirs in zip(sharded.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.full_tensor(), theirs.grad)


def run_rank(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for check in (
        check_sharded_rows_and_columns,
        check_partial_sums_outputs_and_compiling,
        check_shared_scales,
        check_fully_sharded_training,
    ):
        torch.manual_seed(0)
        check(mesh)
    dist.destroy_process_group()


def test_two_ranks_agree_with_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.gpu
def test_a_gpu_reduces_its_amax_in_stream_order(tmp_path, monkeypatch):
    """One rank, whose reduction doubles the magnitudes as a second with a larger tensor would."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    monkeypatch.setattr(dist, "all_reduce", lambda words, *_: words.view(torch.float32).mul_(2))
    x = activations(256, 512, device="cuda")
    for options in ({"quantize": "fp8_tensor"}, {"quantize": "nvfp4", "columnwise": 16}):
        for call in (preamp.hadamard, preamp.rms_norm):
            values = call(x)
            whole = preamp.quantize(
                torch.cat([values, 2 * values]), options["quantize"], columnwise=options.get("columnwise", False)
            )
            part = call(x, amax_group=dist.group.WORLD, **options)
            assert_same_bits(part.dequantize(), whole.dequantize()[:256])
            if part.columnwise is not None:
                assert_same_bits(part.columnwise.dequantize(), whole.columnwise.dequantize()[:, :256])
    dist.destroy_process_group()
