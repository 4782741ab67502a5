"""Telling users what they should know, where it is no error."""

import logging

#: As a warning it reaches stderr with no setting up.
tell = logging.getLogger("lamella").warning
