"""One batch through the model. Read `guarded_step`, `stepper` and `forward_backward`, in order."""
