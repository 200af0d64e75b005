"""DTensors. Each rank runs the call on its own rows; whatever splits a row is gathered first."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from preamp._arrays import row_major_strides
from preamp._forward import Extras, Inputs
from preamp._quantized import Quantized
from preamp._recipe import input_names, recipe_of


def is_distributed(tensor: Any) -> bool:
    # Importing the class would double the time of importing preamp.
    return isinstance(tensor, Tensor) and type(tensor).__name__ == "DTensor"


def run_on_shards(
    run: Callable[..., Any], options: tuple[Any, ...], inputs: Inputs, extras: Extras, scale: Any, *outputs: Any
) -> Any:
    """`outputs` are the arguments of `run` from `out` on."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    names, x = input_names(options[0]), inputs[0]
    own_matrix = isinstance(options[1], Tensor)
    for name, tensor in (*zip(names, inputs, strict=False), ("rotation", options[1] if own_matrix else None)):
        if tensor is not None and not (is_distributed(tensor) and tensor.device_mesh == x.device_mesh):
            raise TypeError(
                f"{name} must be a DTensor on the same mesh as the other inputs, got {type(tensor).__name__}"
            )
    recipe, mesh = recipe_of(options, extras[0], own_matrix), x.device_mesh
    along_last = own_matrix or recipe.rotation is not None or recipe.format is not None
    whole = [dim % x.ndim for dim in (*recipe.dims, *[-1] * along_last)]
    rows: list[Any] = [place if place.is_shard() and place.dim not in whole else Replicate() for place in x.placements]

    def local(tensor: Any, has_rows: bool) -> Any:
        """One that every rank needs whole gets a partial gradient from each."""
        ranked = has_rows and tensor.ndim == x.ndim
        split = [ranked and place.is_shard() and tensor.shape[place.dim] == x.shape[place.dim] for place in rows]
        places = [place if own else Replicate() for place, own in zip(rows, split, strict=True)]
        gradient = [place if own or place.is_replicate() else Partial() for place, own in zip(rows, split, strict=True)]
        # Redistributing would also reduce that gradient, which its owner may do later for many at once.
        moved = tensor if list(tensor.placements) == places else tensor.redistribute(mesh, places)
        return moved.to_local(grad_placements=gradient)

    def written(name: str, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        if not is_distributed(tensor) or tensor.ndim != x.ndim or list(tensor.placements) != rows:  # type: ignore[attr-defined]
            raise ValueError(f"{name} must be a DTensor with the rank of x and placements {tuple(rows)}")
        return tensor.to_local()  # type: ignore[attr-defined]

    def distributed(result: Any, given: Any) -> Any:
        if isinstance(result, Quantized) or given is not None:
            return result if given is None else given
        return DTensor.from_local(result.contiguous(), mesh, rows, shape=x.shape, stride=row_major_strides(x.shape))

    shards = tuple(
        tensor if tensor is None else local(tensor, name not in ("weight", "bias"))
        for name, tensor in zip(names, inputs, strict=False)
    )
    if own_matrix:
        options = (options[0], local(options[1], False), *options[2:])
    groups = [mesh.get_group(axis) for axis, place in enumerate(rows) if not place.is_replicate()]
    if groups and extras[-1] is None and (recipe.format is not None or extras[3] is not None):
        extras = (*extras[:-1], groups)
    output_names = ("out", "unquantized", "residual_out", "mean", "inverse_rms")
    local_outputs = [written(name, tensor) for name, tensor in zip(output_names, outputs, strict=True)]
    results = run(options, shards, extras, scale.full_tensor() if is_distributed(scale) else scale, *local_outputs)
    if isinstance(results, tuple):
        return distributed(results[0], outputs[0]), distributed(results[1], outputs[2])
    return distributed(results, outputs[0])
