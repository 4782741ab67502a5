"""Variable and the tape."""
