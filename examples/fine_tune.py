"""Fine-tunes an ImageNet ResNet-18 to count the tracks in an image.

It downloads timm/resnet18.a1_in1k (Ross Wightman, Apache 2.0; 47 MB) from Hugging Face, which needs
`pip install huggingface_hub`. With --weights it reads that model's file from disk.
"""

import argparse

import numpy as np

import lamella as lm
from lamella import models, nn

SIZE, MOST_TRACKS = 64, 3


def download():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def events(count, rng):
    """Noisy images of straight tracks, in three equal channels, and their number less one."""
    rows, columns = np.indices((SIZE, SIZE)) - SIZE / 2
    labels = rng.integers(MOST_TRACKS, size=count)
    images = rng.normal(0, 0.3, (count, 1, SIZE, SIZE))
    for image, label in zip(images, labels, strict=True):
        for angle, offset in rng.uniform((0, -20), (np.pi, 20), (label + 1, 2)):
            image += 2 * np.exp(-((rows * np.cos(angle) + columns * np.sin(angle) - offset) ** 2))
    return images.repeat(3, axis=1), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", help="a copy of the model's model.safetensors")
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    options = parser.parse_args()
    count, epochs = (64, 1) if options.short else (384, 3)

    lm.seed(0)
    rng = np.random.default_rng(0)
    train, test = events(count, rng), events(count // 2, rng)

    pretrained = models.resnet(18)
    models.load_weights(pretrained, options.weights or download(), models.resnet_names)
    model = pretrained.freeze().replace("fc", nn.Dense(MOST_TRACKS))

    def report(when):
        print(f"accuracy {when}: {np.mean(model.predict(test[0]).argmax(1) == test[1]):.2f}")

    def fit(rate):
        trainer = lm.Trainer(model, loss="cross_entropy", optimizer=lm.optim.Adam(rate))
        trainer.fit(*train, epochs=epochs, batch_size=16)

    report("before")
    # First the new head alone, so that its random gradients do not disturb the rest.
    fit(3e-3)
    report("with the head trained")
    # Then the convolutions too. The batch norms keep ImageNet's statistics: ours are few and noisy.
    for layer in model.layers:
        if isinstance(layer, nn.Conv):
            layer.unfreeze()
    fit(5e-5)
    report("after")


if __name__ == "__main__":
    main()
