"""What a model file remembers, so that `evaluate` and `predict` need not be told again."""

LABEL, LOSS, TARGET_NAMES = "label", "loss", "target_names"
LOSS_WEIGHTS = "loss_weights"
