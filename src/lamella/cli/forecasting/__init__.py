"""The commands on time series. The windows themselves are in `lamella.data.series`."""
