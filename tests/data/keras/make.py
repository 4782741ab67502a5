"""Makes the ONNX files in this folder, and Keras's own answers for them.

It needs keras, tensorflow and tf2onnx: python make.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers


def chain(shape, *row):
    return keras.Sequential([keras.Input(shape), *row])


def residual():
    image = keras.Input((8, 8, 3))
    x = layers.Conv2D(4, 3, padding="same", use_bias=False)(layers.Rescaling(0.5, -1)(image))
    x = layers.ReLU(6.0)(layers.BatchNormalization(momentum=0.9)(x))
    y = layers.SeparableConv2D(4, 3, padding="same", activation="swish")(x)
    gate = layers.Dense(4, activation="sigmoid")(layers.GlobalAveragePooling2D()(y))
    y = layers.Multiply()([y, layers.Reshape((1, 1, 4))(gate)])
    x = layers.Concatenate()([layers.Add()([x, y]), x])
    x = layers.DepthwiseConv2D(3, strides=2, depth_multiplier=2)(layers.ZeroPadding2D(1)(x))
    return keras.Model(image, layers.Dense(1, activation="sigmoid")(layers.GlobalMaxPooling2D()(x)))


def unet():
    image = keras.Input((8, 8, 1))
    x = layers.Conv2D(3, 3, padding="same", activation="elu")(image)
    y = layers.Conv2D(4, 3, strides=2, padding="same")(x)
    y = layers.LeakyReLU(0.2)(layers.GroupNormalization(2)(y))
    up = layers.Conv2DTranspose(2, 3, strides=2, padding="same")(y)
    smooth = layers.UpSampling2D(interpolation="bilinear")(y)
    x = layers.Concatenate()([x, up, layers.UpSampling2D()(y), smooth])
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(layers.Cropping2D(1)(x)))


def two_inputs():
    signal, table = keras.Input((6, 2), name="signal"), keras.Input((3,), name="table")
    x = layers.Flatten()(layers.PReLU(shared_axes=[1])(layers.Conv1D(3, 3)(signal)))
    y = layers.UnitNormalization()(table)
    x = layers.BatchNormalization()(layers.Dense(4)(layers.Concatenate()([x, y])))
    return keras.Model([signal, table], layers.Dense(2, activation="softplus")(x))


MODELS = {
    "lenet": lambda: chain(
        (12, 10, 1),
        layers.Conv2D(3, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(4, 2, padding="same"),
        layers.BatchNormalization(),
        layers.Activation("tanh"),
        layers.AveragePooling2D(2, padding="same"),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(3, activation="softmax"),
    ),
    "residual": residual,
    "unet": unet,
    "two_inputs": two_inputs,
    "volume": lambda: chain(
        (4, 6, 6, 2),
        layers.Conv3D(3, 3, padding="same", activation="selu"),
        layers.MaxPooling3D(),
        layers.UpSampling3D(),
        layers.GlobalAveragePooling3D(),
        layers.Dense(2),
    ),
    "temporal": lambda: chain(
        (None, 3),
        layers.Conv1D(4, 3, padding="causal", activation="gelu"),
        layers.LayerNormalization(),
        layers.Conv1D(4, 3, strides=2, padding="same"),
        layers.MaxPooling1D(2, padding="same"),
        layers.Dense(3, activation="relu"),
        layers.GlobalAveragePooling1D(),
    ),
    "dilated": lambda: chain(
        (12, 2),
        layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        layers.Conv1D(3, 2, padding="same", dilation_rate=3, activation="hard_sigmoid"),
        layers.UpSampling1D(),
        layers.Conv1DTranspose(2, 3, strides=2, activation="celu"),
    ),
    "lstm": lambda: chain(
        (None, 3), layers.LSTM(4, return_sequences=True), layers.LSTM(3), layers.Dense(2)
    ),
    "gru": lambda: chain(
        (6, 3),
        layers.GRU(4, return_sequences=True),
        layers.GRU(3, reset_after=False, go_backwards=True),
        layers.Dense(2, activation="softmax"),
    ),
    "simple_rnn": lambda: chain(
        (None, 3), layers.SimpleRNN(4, return_sequences=True), layers.Dense(2)
    ),
    "bidirectional": lambda: chain(
        (None, 2),
        layers.Conv1D(3, 2),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.Bidirectional(layers.GRU(2)),
    ),
    "unrolled": lambda: chain(
        (3, 2), layers.LSTM(3, unroll=True, return_sequences=True), layers.GRU(2, unroll=True)
    ),
    "embedding": lambda: chain((5,), layers.Embedding(7, 3), layers.LSTM(2)),
    "frames": lambda: chain(
        (3, 5, 5, 1),
        layers.TimeDistributed(layers.Conv2D(2, 3, activation="relu")),
        layers.TimeDistributed(layers.Flatten()),
        layers.LSTM(2, activation="relu", recurrent_activation="hard_sigmoid"),
        layers.RepeatVector(3),
        layers.GRU(2, return_sequences=True, use_bias=False),
    ),
    "masked": lambda: chain((5, 2), layers.Masking(), layers.LSTM(2)),
}


def make(name, folder):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = MODELS[name]()
    for weight in model.weights:  # Biases and statistics start at values that would hide a mistake.
        if weight.dtype == "float32":
            weight.assign(weight + rng.uniform(-0.3, 0.3, weight.shape))
    inputs = [rng.normal(size=[3, *(n or 7 for n in x.shape[1:])]) for x in model.inputs]
    inputs = [(abs(x) * 3 % 7 // 1 if name == "embedding" else x).astype("float32") for x in inputs]
    answer = model(inputs if len(inputs) > 1 else inputs[0])
    model.export(folder / f"{name}.onnx", format="onnx", verbose=False)
    np.savez(folder / f"{name}.npz", *inputs, answer=answer)


if __name__ == "__main__":
    for chosen in sys.argv[2:] or MODELS:
        make(chosen, Path(sys.argv[1]))
