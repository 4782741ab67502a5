"""How each op is shared out among the ranks."""
