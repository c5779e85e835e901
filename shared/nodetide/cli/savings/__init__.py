"""Forecasts what the nodes could cost, by running the decision forward on a simulated cluster."""
