from lamella.ops._loss import binary_dice, dice, huber, mae, soft_cross_entropy

__all__ = ["binary_dice", "dice", "huber", "mae", "soft_cross_entropy"]
