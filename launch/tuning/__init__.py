"""Measuring a run's parts alone, and forecasting from them."""
