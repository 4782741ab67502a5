"""Training and prediction on several MPI ranks, as a pass over a recorded program."""
