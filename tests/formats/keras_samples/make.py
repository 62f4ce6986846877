"""Writes the sample models, with an input and Keras's own output for each. Needs Keras 3 on any backend."""

import json
from pathlib import Path

import keras
import numpy as np
from keras import layers


def graph():
    """Two inputs and outputs, a shared layer, nested models and arithmetic."""
    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    shared = layers.Dense(3, "hard_sigmoid")
    inner = keras.Sequential([keras.Input((3,)), layers.Dense(3, "gelu"), layers.BatchNormalization(), layers.PReLU()])
    u, v = shared(layers.Normalization(mean=[1, 2, 3], variance=[2, 1, 3])(a)), shared(b)
    joined = layers.Concatenate()([layers.Add()([u, v, inner(v)]), layers.Maximum()([u, v]), 1.0 - 2.0 * u + v])
    return keras.Model([a, b], [layers.ReLU(0.9, 0.2)(joined), layers.Dense(2, "softmax", name="classes")(joined)])


def image():
    return keras.Sequential(
        [
            keras.Input((9, 8, 2)),
            layers.Conv2D(3, 3, 2, "same", activation="relu"),
            layers.BatchNormalization(scale=False),
            layers.MaxPooling2D(3, 2, "same"),
            layers.Conv2DTranspose(2, 3, 2, "same"),
            layers.ZeroPadding2D(((1, 0), (2, 1))),
            layers.SeparableConv2D(2, 2, dilation_rate=2, depth_multiplier=2),
            layers.AveragePooling2D(2, padding="same"),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(3),
        ]
    )


def unreadable():
    parts = [layers.Dense(3, name="dense"), layers.Lambda(lambda x: 2 * x), layers.LayerNormalization()]
    return keras.Sequential([keras.Input((3,)), *parts])


if __name__ == "__main__":
    folder, random, results = Path(__file__).parent, np.random.default_rng(0), {}
    for make, endings in (graph, ["keras", "h5"]), (image, ["keras", "h5"]), (unreadable, ["keras"]):
        model = make()
        model.set_weights([random.uniform(0.1 if "variance" in w.path else -1, 1, w.shape) for w in model.weights])
        inputs = [random.standard_normal((1, *x.shape[1:])).round(2) for x in model.inputs]
        outputs = keras.tree.flatten(model.predict(inputs if len(inputs) > 1 else inputs[0], verbose=0))
        results[make.__name__] = [np.concatenate([a.ravel() for a in part]).tolist() for part in (inputs, outputs)]
        for ending in endings:
            model.save(folder / f"{make.__name__}.{ending}")
    (folder / "results.json").write_text(json.dumps(results) + "\n")
