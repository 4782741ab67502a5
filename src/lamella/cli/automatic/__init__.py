"""What `lamella train` chooses from the data, where no config says."""
