"""What a model file remembers, so that `evaluate` and `predict` need not be told again."""

LABEL, LOSS, LOSS_WEIGHTS = "label", "loss", "loss_weights"
