"""Windows over time series, for forecasting."""
