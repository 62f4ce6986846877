"""A rule for each Keras layer: a function of its configuration, its weights in Keras's order, and its inputs."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from lipscope.network.activations.names import NAMED
from lipscope.network.tensors import elementwise, extremes, layout, linear, windows
from lipscope.network.tensors.builder import Value
from lipscope.network.tensors.constant import Constant
from lipscope.network.tensors.layout import move_axis, reshape
from lipscope.network.tensors.limits import JUMPS, Unsupported
from lipscope.network.tensors.windows import Window

Config = dict[str, Any]
Weights = list[Constant]  # a rule pops those that it uses, and none may be left
Rule = Callable[..., Value]

SAME_NAMES = ["relu", "relu6", "tanh", "sigmoid", "softplus", "softsign", "elu", "selu", "gelu", "silu", "mish"]
ACTIVATIONS: dict[str, Rule] = {
    **{name: partial(linear.apply, activation=NAMED[name]) for name in (*SAME_NAMES, "hard_tanh", "hard_swish")},
    "linear": lambda x: x,
    "swish": partial(linear.apply, activation=NAMED["silu"]),
    "hard_silu": partial(linear.apply, activation=NAMED["hard_swish"]),
    "leaky_relu": lambda x: elementwise.leaky_relu(x, 0.2),
    "celu": elementwise.celu,
    "hard_sigmoid": elementwise.hard_sigmoid,
    "hard_sigmoid of Keras 2": lambda x: extremes.clip(linear.add(linear.scale(x, 0.2), 0.5), 0, 1),
    "softmax": lambda x: extremes.softmax(x, [-1]),
    "log_softmax": lambda x: extremes.softmax(x, [-1], log=True),
    "exponential": elementwise.exp,
}


def spatial(rule: Rule) -> Rule:
    """Run a rule with the channels first, wherever the layer has them."""

    def wrapped(config: Config, weights: Weights, x: Value) -> Value:
        if config.get("data_format") == "channels_first":
            return rule(config, weights, x)
        return move_axis(rule(config, weights, move_axis(x, -1, 1)), 1, -1)

    return wrapped


def _bias(config: Config, weights: Weights) -> Constant | None:
    return weights.pop(0) if config.get("use_bias", True) else None


def _window(config: Config, size: Any) -> Window:
    dilation, padding = config.get("dilation_rate", 1), config["padding"]
    if padding == "causal":
        padding = [[(size[0] - 1) * np.ravel(dilation)[0], 0]]
    return Window(size, config.get("strides") or size, dilation, padding)


def conv(config: Config, weights: Weights, x: Value) -> Value:
    kernel = move_axis(weights.pop(0), (-1, -2), (0, 1))
    return windows.convolve(
        x, kernel, _bias(config, weights), _window(config, kernel.shape[2:]), config.get("groups", 1)
    )


def conv_transpose(config: Config, weights: Weights, x: Value) -> Value:
    if config.get("output_padding") is not None:
        raise Unsupported("has an output padding, which Keras's backends place differently; export it to ONNX")
    kernel = move_axis(weights.pop(0), (-1, -2), (0, 1))
    window = _window(config, kernel.shape[2:])
    spans = (np.array(window.size) - 1) * window.dilation + 1
    extra = np.maximum(np.array(window.stride) - spans, 0)
    return windows.convolve_transposed(x, kernel, _bias(config, weights), window, extra=extra)


def depthwise(config: Config, weights: Weights, x: Value, *, separable: bool = False) -> Value:
    stored = weights.pop(0)
    kernel = move_axis(reshape(stored, (*stored.shape[:-2], 1, -1)), (-1, -2), (0, 1))
    bias = None if separable else _bias(config, weights)
    y = windows.convolve(x, kernel, bias, _window(config, kernel.shape[2:]), x.shape[1])
    return conv({"padding": "valid", "use_bias": config.get("use_bias", True)}, weights, y) if separable else y


def pool(operation: Rule) -> Rule:
    return spatial(lambda c, _, x: operation(x, _window(c, np.broadcast_to(c["pool_size"], len(x.shape) - 2).tolist())))


def global_pool(operation: Rule) -> Rule:
    return spatial(lambda c, _, x: operation(x, range(2, len(x.shape)), c.get("keepdims", False)))


def border(x: Value, widths: Any, sign: int) -> Value:
    return layout.pad(x, [[0, 0], [0, 0], *(sign * np.broadcast_to(widths, (len(x.shape) - 2, 2))).tolist()])


def upsampling(config: Config, weights: Weights, x: Value) -> Value:
    if config.get("interpolation", "nearest") != "nearest":
        raise Unsupported("is supported only with nearest-neighbour interpolation")
    return layout.upsample(x, [1, 1, *np.broadcast_to(config["size"], len(x.shape) - 2)])


def batch_norm(config: Config, weights: Weights, x: Value) -> Value:
    gain, bias = (weights.pop(0) if config.get(key, True) else None for key in ("scale", "center"))
    (axis,) = np.ravel(config["axis"]) % len(x.shape)
    return linear.batch_norm(x, gain, bias, weights.pop(0), weights.pop(0), config["epsilon"], axis)


def normalization(config: Config, weights: Weights, x: Value) -> Value:
    stored = [weights.pop(0) for _ in weights[:3]]  # the mean, the variance and a count, if it was adapted
    axes = [] if config["axis"] is None else [axis % len(x.shape) for axis in np.ravel(config["axis"])]
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    given = stored[:2] or [Constant.of(_plain(config[key])) for key in ("mean", "variance")]
    mean, variance = (reshape(value, shape if value.size > 1 else ()) for value in given)
    spread = extremes.maximum(variance.sqrt(), 1e-7)
    if config.get("invert"):
        return linear.add(linear.scale(x, spread), mean)
    return linear.shrink(linear.subtract(x, mean), spread)


def _plain(value: Any) -> Any:
    """Keras 3 wraps arrays in its configurations."""
    return value["config"]["value"] if isinstance(value, dict) else value


def rescaling(config: Config, weights: Weights, x: Value) -> Value:
    return linear.add(linear.scale(x, _plain(config["scale"])), _plain(config.get("offset", 0.0)))


def relu(config: Config, weights: Weights, x: Value) -> Value:
    if _plain(config.get("threshold", 0)):
        raise Unsupported(JUMPS)
    leak, top = _plain(config.get("negative_slope", 0)), _plain(config.get("max_value"))
    if not leak:
        return extremes.clip(x, 0, top)
    return extremes.clip(elementwise.leaky_relu(x, leak), None, top)


def flatten(config: Config, weights: Weights, x: Value) -> Value:
    x = move_axis(x, 1, -1) if config.get("data_format") == "channels_first" and len(x.shape) > 1 else x
    return reshape(x, (x.shape[0], -1))


def merging(operation: Rule) -> Rule:
    def rule(config: Config, weights: Weights, *values: Value) -> Value:
        if len(values) < 2 or len({len(value.shape) for value in values}) > 1:
            raise Unsupported("must merge two or more tensors of one rank")
        return operation(*values)

    return rule


def _total(*values: Value) -> Value:
    return reduce(linear.add, values)


OPERATIONS: dict[str, Rule] = {
    "Add": linear.add,
    "Subtract": linear.subtract,
    "Multiply": elementwise.multiply,
    "TrueDivide": elementwise.divide,
    "Maximum": extremes.maximum,
    "Minimum": extremes.minimum,
}
NOISES = ["Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", *(f"SpatialDropout{n}D" for n in (1, 2, 3))]
SPATIAL: dict[str, Rule] = {
    "Conv{}D": spatial(conv),
    "Conv{}DTranspose": spatial(conv_transpose),
    "DepthwiseConv{}D": spatial(depthwise),
    "SeparableConv{}D": spatial(partial(depthwise, separable=True)),
    "MaxPooling{}D": pool(windows.max_pool),
    "AveragePooling{}D": pool(windows.average_pool),
    "GlobalMaxPooling{}D": global_pool(extremes.max_over),
    "GlobalAveragePooling{}D": global_pool(linear.mean),
    "ZeroPadding{}D": spatial(lambda c, _, x: border(x, c["padding"], 1)),
    "Cropping{}D": spatial(lambda c, _, x: border(x, c["cropping"], -1)),
    "UpSampling{}D": spatial(upsampling),
}
RULES: dict[str, Rule] = {
    **{name.format(axes): rule for name, rule in SPATIAL.items() for axes in (1, 2, 3)},
    **dict.fromkeys([*NOISES, "Activation", "Identity", "ActivityRegularization"], lambda c, _, x: x),
    "Dense": lambda c, weights, x: linear.add(linear.matmul(x, weights.pop(0)), _bias(c, weights)),
    "BatchNormalization": batch_norm,
    "Normalization": normalization,
    "Rescaling": rescaling,
    "ReLU": relu,
    "LeakyReLU": lambda c, _, x: elementwise.leaky_relu(x, _plain(c["alpha" if "alpha" in c else "negative_slope"])),
    "PReLU": lambda c, weights, x: elementwise.leaky_relu(x, weights.pop(0)),
    "ELU": lambda c, _, x: elementwise.elu(x, c.get("alpha", 1.0)),
    "Softmax": lambda c, _, x: extremes.softmax(x, np.ravel(c.get("axis", -1)).tolist()),
    "Flatten": flatten,
    "Reshape": lambda c, _, x: reshape(x, (x.shape[0], *c["target_shape"])),
    "Permute": lambda c, _, x: layout.transpose(x, (0, *c["dims"])),
    "Concatenate": lambda c, _, *values: layout.concatenate(values, c.get("axis", -1)),
    "Add": merging(_total),
    "Subtract": merging(linear.subtract),
    "Multiply": merging(lambda *values: reduce(elementwise.multiply, values)),
    "Average": merging(lambda *values: linear.shrink(_total(*values), float(len(values)))),
    "Maximum": merging(extremes.maximum),
    "Minimum": merging(extremes.minimum),
}
