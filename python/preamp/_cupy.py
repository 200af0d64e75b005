"""CuPy's arrays, which are NumPy's with a device and a stream, and without FP8 dtypes."""

from collections.abc import Sequence
from typing import Any

import cupy
import tvm_ffi

from preamp import _native
from preamp._arrays import Arguments, Array
from preamp._numpy import NumPy


class CuPy(NumPy):
    namespace = cupy

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        _native.function(function).load_gpu_libraries()
        gpu = next(
            value for value in (arguments.get("x"), *arguments.values()) if isinstance(value, cupy.ndarray)
        ).device
        with (
            cupy.cuda.Device(gpu.id),
            tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", gpu.id), cupy.cuda.get_current_stream().ptr),
        ):
            return super().launch(function, arguments, written)

    def dtype(self, name: str) -> Any:
        return "uint8" if name.startswith("float8") else super().dtype(name)

    def to_numpy(self, array: Array) -> Any:
        return array.get()

    def from_numpy(self, array: Any, device: Any) -> Array:
        with self._allocating_on(device):
            return cupy.asarray(array)

    def _locate(self, array: Array) -> tuple[int, int | None]:
        return array.data.ptr, array.device.id

    def _allocating_on(self, device: Any) -> Any:
        return cupy.cuda.Device(None if device is None else int(device))


framework = CuPy()
