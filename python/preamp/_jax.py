"""JAX's arrays, through XLA's foreign function interface. What a call writes in place is a `jax.Ref`."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from preamp import _gradients, _native
from preamp._arrays import Arguments, Array, Framework, New
from preamp._imaginary import imagine
from preamp._quantized import Quantized, flatten, unflatten

try:
    from jax_tvm_ffi import register_ffi_target
except ImportError as error:
    raise ImportError("JAX's arrays need jax-tvm-ffi; install preamp[jax]") from error

_TARGET = "preamp"
for _platform in ("cpu", "gpu"):
    register_ffi_target(
        _TARGET, _native.library.bound_caller(), ["attrs.name", "args", "rets"], _platform, allow_cuda_graph=True
    )
jax.tree_util.register_pytree_node(Quantized, flatten, unflatten)


class Jax(Framework):
    namespace = jnp

    def check(self, name: str, array: Any, differentiable: bool = False) -> None:
        if not isinstance(array, jax.Array):
            raise TypeError(f"{name} must be a jax.Array, got {type(array).__name__}")

    def claim(self, name: str, array: Any) -> Array:
        if not isinstance(array, jax.Ref):
            raise TypeError(f"{name} must be a jax.Ref, since the call writes it; got {type(array).__name__}")
        return array

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        return self._apply(function, arguments, tuple(written), differentiable=False)

    def record(self, function: str, arguments: Arguments) -> Arguments:
        return self._apply(function, arguments, (), differentiable=True)

    def _apply(self, function: str, arguments: Arguments, written: tuple[str, ...], differentiable: bool) -> Arguments:
        given = {
            name: value[...] if name in written else value
            for name, value in arguments.items()
            if name in written or isinstance(value, jax.Array)
        }
        fixed = tuple((name, None if name in given else value) for name, value in arguments.items())
        results: Arguments = _compiled(function, fixed, written, differentiable)(given)
        for name in written:
            arguments[name][...] = results.pop(name)
        return arguments | results

    def empty(self, new: New, device: Any) -> Array:
        return jnp.zeros(new.shape, self.dtype(new.dtype), device=device)

    def records(self, inputs: Iterable[Any], could: bool) -> bool:
        return could

    def assign(self, target: Array, values: Array) -> None:
        super().assign(target, jax.lax.stop_gradient(values).astype(target.dtype))

    def product(self, left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision="highest")


framework = Jax()


@functools.lru_cache(maxsize=1024)
def _compiled(function: str, fixed: tuple[tuple[str, Any], ...], written: tuple[str, ...], differentiable: bool) -> Any:
    """From the arrays that are given to those that are written, by name. `fixed` has every other argument."""

    def call(given: Arguments) -> Arguments:
        on = functools.partial(_call_on, function, dict(fixed), written)
        if jax.default_backend() != "gpu" or _native.function(function).name == "check":
            return on(None, given)
        # The workspace depends on the platform, which a trace does not know.
        results: Arguments = jax.lax.platform_dependent(
            given, cpu=functools.partial(on, None), cuda=functools.partial(on, jax.local_devices()[0].local_hardware_id)
        )
        return results

    return jax.jit(_with_gradient(function, dict(fixed), call) if differentiable else call)


def _call_on(function: str, fixed: Arguments, written: tuple[str, ...], gpu: int | None, given: Arguments) -> Arguments:
    native = _native.function(function)
    if gpu is not None:
        native.load_gpu_libraries()
    inputs = {name: _gradients.like(given[name]) for name in fixed if name in given}
    outputs = {name: value for name, value in fixed.items() if isinstance(value, New)}
    imagined = {
        name: imagine(index, new.shape, new.dtype, gpu) for index, (name, new) in enumerate((inputs | outputs).items())
    }
    if native.name == "check":
        native.launch(*(fixed | imagined).values())
        return {}
    outputs |= {name: inputs[name] for name in written}
    if (workspace := native.outputs(*(fixed | imagined).values()).workspace) is not None:
        outputs["workspace"] = New(*workspace)
    types = [jax.ShapeDtypeStruct(new.shape, np.dtype(framework.dtype(new.dtype))) for new in outputs.values()]
    if any(jax.dtypes.canonicalize_dtype(kind.dtype) != kind.dtype for kind in types):
        raise TypeError("a float64 result, as the reference back end's statistics are, needs jax_enable_x64")

    constants = [None if isinstance(value, New) else value for value in fixed.values()]
    places = [list(fixed).index(name) for name in (*inputs, *outputs)]
    name = f"{function} {constants} {places}"
    _native.library.bind(name, native.launch, constants, places)
    aliases = {list(inputs).index(name): list(outputs).index(name) for name in written}
    call = jax.ffi.ffi_call(_TARGET, types, input_output_aliases=aliases, vmap_method="sequential")
    results = dict(zip(outputs, call(*(given[name] for name in inputs), name=name), strict=True))
    results.pop("workspace", None)
    return results


def _with_gradient(function: str, fixed: Arguments, call: Any) -> Any:
    def differentiable(given: Arguments) -> Any:
        wanted = {name: _gradients.like(given[name]) for name in _gradients.DIFFERENTIABLE if name in given}

        def forward(given: Arguments) -> tuple[Arguments, Arguments]:
            results = call(given)
            return results, _gradients.to_save(fixed | given | results)

        def backward(saved: Arguments, grads: Arguments) -> tuple[Arguments]:
            return (_gradients.gradients(framework, function, saved, grads["out"], grads.get("residual_out"), wanted),)

        custom = jax.custom_vjp(call)
        custom.defvjp(forward, backward)
        return custom(given)

    return differentiable
