"""Forecast a year of sunspots: python examples/sunspots.py monthly-sunspots.csv

The table has a month and a number in each row, as the Zurich monthly sunspot numbers do.
"""

import sys

import accel

fitted = accel.fit(sys.argv[1], window=24, validation=0.2, epochs=3)
score = fitted.summary["validation"]
print(f"beats repeating the last value: {score['rmse'] < score['last_value_rmse']}")

series = fitted.model.read([sys.argv[1]])
forecast = fitted.model.forecast_interval(series, steps=12, level=0.9)[:, :, 0]
for month, middle, low, high in zip(series.future(12), *forecast, strict=True):
    print(f"{month}: {middle:5.1f}, from {low:.0f} to {high:.0f}")
