"""What a model file remembers, so that `evaluate` and `predict` need not be told again."""

LABEL, LOSS, LOSS_WEIGHTS = "label", "loss", "loss_weights"
#: Whether it was trained on balanced classes, and each one's share of the weight before that.
BALANCED, CLASS_SHARES = "balanced", "class_shares"
