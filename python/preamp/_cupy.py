"""CuPy's arrays, which are NumPy's with a device and a stream, and without FP8 dtypes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy
import tvm_ffi

from preamp import _native
from preamp._arrays import Array
from preamp._numpy import NumPy


class CuPy(NumPy):
    namespace = cupy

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

    @contextlib.contextmanager
    def _running_beside(self, array: Array, function: _native.Function) -> Iterator[None]:
        function.load_gpu_libraries()
        gpu = tvm_ffi.device("cuda", array.device.id)
        with cupy.cuda.Device(array.device.id), tvm_ffi.use_raw_stream(gpu, cupy.cuda.get_current_stream().ptr):
            yield


framework = CuPy()
