"""A variational autoencoder finds the two numbers behind noisy pulses: their time and their width.

The model's outputs are the two terms of the evidence bound, so the Trainer needs no targets. It
compiles the step, with the random draw in it.
"""

import argparse

import numpy as np

import lamella as lm
from lamella import nn, ops

LENGTH, LATENT, NOISE, EPOCHS = 48, 2, 0.1, 20
TIMES = np.linspace(0, 1, LENGTH)


def shapes(time, width):
    """Pulses without noise."""
    return np.exp(-0.5 * ((TIMES - time[:, None]) / width[:, None]) ** 2).astype("float32")


def pulses(count, rng):
    """With noise, and without."""
    clean = shapes(rng.uniform(0.3, 0.7, count), rng.uniform(0.05, 0.15, count))
    return rng.normal(clean, NOISE).astype("float32"), clean


class Draw(nn.Layer):
    """A code from the encoder's normal distribution. The gradient passes to both of its inputs."""

    def forward(self, mean, log_variance):
        return mean + ops.exp(log_variance / 2) * ops.normal(mean.shape)


class Divergence(nn.Layer):
    """The Kullback-Leibler divergence of that distribution from the standard normal one."""

    def forward(self, mean, log_variance):
        return (mean**2 + ops.exp(log_variance) - log_variance - 1).sum(1, keepdims=True) / 2


class Misfit(nn.Layer):
    """Minus the log-likelihood of a pulse, less a constant."""

    def forward(self, decoded, pulse):
        return (((decoded - pulse) / NOISE) ** 2).sum(1, keepdims=True) / 2


def body():
    return nn.Sequential(nn.Dense(64), nn.SiLU(), nn.Dense(64), nn.SiLU())


def networks():
    """The model to train, and the encoder and the decoder, which share its layers."""
    pulse = nn.Input(LENGTH)
    hidden = body()(pulse)
    mean, log_variance = nn.Dense(LATENT)(hidden), nn.Dense(LATENT)(hidden)
    decoder = nn.Sequential(nn.Input(LATENT), body(), nn.Dense(LENGTH))
    misfit = Misfit(name="misfit")(decoder(Draw()(mean, log_variance)), pulse)
    divergence = Divergence(name="divergence")(mean, log_variance)
    return nn.Model(pulse, [misfit, divergence]), nn.Model(pulse, mean), decoder


def distance_to_a_pulse(signals):
    """For each, the RMS difference from the nearest true shape."""
    grid = np.meshgrid(np.linspace(0.3, 0.7, 81), np.linspace(0.05, 0.15, 41))
    true = shapes(*map(np.ravel, grid))
    return np.array([np.sqrt(((true - signal) ** 2).mean(1).min()) for signal in signals])


def train(epochs):
    """Returns the RMS errors of decoded and of generated pulses, and the latter's variety."""
    lm.seed(0)
    rng = np.random.default_rng(0)
    (x, _), (held_out, clean) = pulses(4096, rng), pulses(512, rng)
    model, encoder, decoder = networks()
    optimizer = lm.optim.Adam(lm.optim.schedules.Cosine(5e-3, epochs * len(x) // 64))
    trainer = lm.Trainer(model, lambda term: term.mean(), optimizer)
    last = trainer.fit(x, validation=held_out, epochs=epochs, batch_size=64)[-1]
    print(f"misfit {last['val_misfit_loss']:.1f}, of which the noise makes {LENGTH / 2:.0f}")
    print(f"the code holds {last['val_divergence_loss']:.1f} nats")

    denoised = np.sqrt(np.mean((decoder.predict(encoder.predict(held_out)) - clean) ** 2))
    print(f"encoding and decoding takes the noise from {NOISE} to {denoised:.3f}")
    generated = decoder.predict(rng.normal(size=(200, LATENT)))
    off = np.median(distance_to_a_pulse(generated))
    variety = np.sqrt(generated.var(0).sum() / clean.var(0).sum())
    print(f"generated pulses are {off:.3f} from true shapes, with {variety:.0%} of their spread")
    return denoised, off, variety


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    train(1 if parser.parse_args().short else EPOCHS)


if __name__ == "__main__":
    main()
