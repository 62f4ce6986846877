"""Rules for the ONNX operators that slide a window or resample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lipscope.network.tensors import extremes, layout, linear, windows
from lipscope.network.tensors.builder import Value
from lipscope.network.tensors.layout import whole
from lipscope.network.tensors.limits import Unsupported
from lipscope.network.tensors.windows import Window

AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def window(
    kernel_shape: Any,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    if auto_pad in ("NOTSET", ""):
        padding = np.reshape(pads, (2, -1)).T if pads else "valid"
        return Window(kernel_shape, strides, dilations, padding, bool(ceil_mode))
    return Window(kernel_shape, strides, dilations, AUTO_PADS[auto_pad])


def conv(x: Value, kernel: Value, bias: Any = None, *, group: int = 1, **sliding: Any) -> Value:
    return windows.convolve(x, kernel, bias, window(**{"kernel_shape": kernel.shape[2:], **sliding}), group)


def conv_transpose(
    x: Value,
    kernel: Value,
    bias: Any = None,
    *,
    group: int = 1,
    output_padding: Any = 0,
    output_shape: Any = None,
    **sliding: Any,
) -> Value:
    if output_shape:
        output_shape = output_shape[2 - len(x.shape) :]
        sliding["auto_pad"] = "SAME_UPPER" if sliding.get("auto_pad") == "SAME_UPPER" else "SAME_LOWER"
    geometry = window(**{"kernel_shape": kernel.shape[2:], **sliding})
    return windows.convolve_transposed(x, kernel, bias, geometry, group, output_padding, output_shape)


def average_pool(x: Value, *, count_include_pad: int = 0, **sliding: Any) -> Value:
    return windows.average_pool(x, window(**sliding), bool(count_include_pad))


def resize(
    x: Value,
    *given: Any,
    opset: int,
    scales: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """Only the settings under which enlarging by whole factors repeats each entry."""
    rounding = "floor" if coordinate_transformation_mode == "asymmetric" else "round_prefer"
    known = coordinate_transformation_mode in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    if (
        mode != "nearest"
        or keep_aspect_ratio_policy != "stretch"
        or (opset >= 11 and not (known and nearest_mode.startswith(rounding)))
    ):
        raise Unsupported("is supported only as nearest-neighbour enlargement by whole factors")
    if len(given) == 3 and given[2]:
        return layout.upsample(x, whole(np.divide(whole(given[2]), x.shape)))
    return layout.upsample(x, whole(scales or given[opset >= 11]))


RULES: dict[str, Callable[..., Any]] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "AveragePool": average_pool,
    "MaxPool": lambda x, *, storage_order=0, **sliding: windows.max_pool(x, window(**sliding)),
    "GlobalAveragePool": lambda x: linear.mean(x, range(2, len(x.shape)), keep=True),
    "GlobalMaxPool": lambda x: extremes.max_over(x, range(2, len(x.shape)), keep=True),
    "Resize": resize,
    "Upsample": resize,
    "DepthToSpace": lambda x, *, blocksize, mode="DCR": layout.blocks_to_space(
        x, blocksize, channels_first=mode == "CRD"
    ),
    "SpaceToDepth": lambda x, *, blocksize: layout.space_to_blocks(x, blocksize, channels_first=False),
}
