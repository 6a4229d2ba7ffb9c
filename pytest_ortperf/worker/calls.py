"""The three ways to call a session: plain, with OrtValues for types that numpy lacks, and bound to a device."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from .channel import Packed

_DEVICES = {"CUDA": "cuda", "Tensorrt": "cuda", "NvTensorRTRTX": "cuda", "Dml": "dml", "CANN": "cann"}
# Where "cuda" has come to mean NVIDIA's, AMD's memory goes by its vendor.
_BY_VENDOR = hasattr(ort.capi.onnxruntime_inference_collection, "get_vendor_id_for_device_type")
_DEVICES.update({"WebGpu": "webgpu", **dict.fromkeys(("ROCM", "MIGraphX"), "gpu" if _BY_VENDOR else "cuda")})
_AMD = 0x1002
_NOT_IN_NUMPY = ("(bfloat16)", "(float8", "(float4", "int4)", "int2)")


class Caller:
    """`run(None, feed)` makes one call, for each feed in `feeds`."""

    def __init__(self, session: Any, feeds: list[dict[str, Any]], io_binding: bool, options: Any) -> None:
        self._session = session
        self._options = options
        self._bound = io_binding
        self._raw = any(mark in port.type for port in session.get_outputs() for mark in _NOT_IN_NUMPY)
        # WebGPU's synchronize returns with the work still queued; only reading an output waits for it.
        self._read_back = session.get_providers()[0].startswith("WebGpu")
        self.run: Any = session.run
        self.feeds: list[Any]
        if io_binding:
            self.run = self._run_bound
            self.feeds = [self._bind(feed) for feed in feeds]
        elif self._raw:
            self.run = session.run_with_ort_values
            self.feeds = [{name: ort_value(value) for name, value in feed.items()} for feed in feeds]
        else:
            self.feeds = [
                {name: ort_value(value) if isinstance(value, Packed) else value for name, value in feed.items()}
                for feed in feeds
            ]

    def calls(self) -> list[Callable[[], Any]]:
        extra = [self._options] if self._options and not self._bound else []
        return [functools.partial(self.run, None, feed, *extra) for feed in self.feeds]

    def named(self, returned: Any, feed: Any) -> dict[str, Any]:
        """What `run` returned for `feed`, as numpy values by output name."""
        if self._bound and not self._raw:
            returned = feed.copy_outputs_to_cpu()
        elif self._raw:
            returned = [_readable(value) for value in (feed.get_outputs() if self._bound else returned)]
        return {port.name: value for port, value in zip(self._session.get_outputs(), returned)}

    def _run_bound(self, _: None, binding: Any) -> None:
        self._session.run_with_iobinding(binding, self._options)
        binding.synchronize_outputs()
        if self._read_back:
            min(binding.get_outputs(), key=lambda output: math.prod(output.shape())).numpy()

    def _bind(self, feed: dict[str, Any]) -> Any:
        device, index = device_of(self._session)
        binding = self._session.io_binding()
        for name, value in feed.items():
            if not isinstance(value, Packed) and (not isinstance(value, np.ndarray) or value.dtype == object):
                raise TypeError(f"io_binding takes numeric tensors only, and {name!r} is not one")
            binding.bind_ortvalue_input(name, ort_value(value, device, index))
        for port in self._session.get_outputs():
            bind_output(binding, port.name, device, index)
        binding.synchronize_inputs()
        return binding


def device_of(session: Any) -> tuple[str, int]:
    provider = session.get_providers()[0]
    index = int(session.get_provider_options().get(provider, {}).get("device_id", 0))
    return _DEVICES.get(provider.replace("ExecutionProvider", ""), "cpu"), index


def bind_output(binding: Any, name: str, device: str, index: int) -> None:
    if device == "gpu":  # the public method takes no vendor
        binding._iobinding.bind_output(name, ort.OrtDevice.make(device, index, _AMD)._get_c_device())
    else:
        binding.bind_output(name, device, index)


def run_options(entries: dict[str, str]) -> Any:
    options = ort.RunOptions() if entries else None
    for key, value in entries.items():
        options.add_run_config_entry(key, value)  # type: ignore[union-attr]
    return options


def shape_of(value: Any) -> Any:
    if isinstance(value, list):
        return [shape_of(item) for item in value]
    return list(getattr(value, "shape", ()))


def is_finite(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_finite, value))
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or not value.size:
        return True
    return math.isfinite(value.min()) and math.isfinite(value.max())  # np.isfinite would raise the peak


def ort_value(value: Any, device: str = "cpu", index: int = 0) -> Any:
    if not isinstance(value, Packed):
        return ort.OrtValue.ortvalue_from_numpy(value, device, index, *([_AMD] if device == "gpu" else []))
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise TypeError("an input type that numpy lacks needs onnxruntime 1.20 or newer")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value.bits, value.onnx_type)


def _readable(value: Any) -> Any:
    """bfloat16 comes back as float32, and narrower types as their bytes."""
    kind = value.data_type()
    if not any(mark in kind for mark in _NOT_IN_NUMPY):
        return value.numpy()
    if value.device_name() != "cpu":
        return None
    count = math.prod(value.shape())
    if "bfloat16" in kind:
        bits = np.frombuffer(ctypes.string_at(value.data_ptr(), 2 * count), np.uint16)
        return (bits.astype(np.uint32) << 16).view(np.float32).reshape(value.shape())
    per_byte = 1 if "float8" in kind else 4 if "int2" in kind else 2
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), -(-count // per_byte)), np.uint8)
    return raw.reshape(value.shape()) if per_byte == 1 else raw
