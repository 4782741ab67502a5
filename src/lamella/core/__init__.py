"""Arrays, what an op and a back end are, and the executor that joins them."""
