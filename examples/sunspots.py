"""Forecast a year of sunspots: python examples/sunspots.py monthly-sunspots.csv

The table has a month and a number in each row, as the Zurich monthly sunspot numbers do.
"""

import sys

import accel

fitted = accel.fit(sys.argv[1], model="gru", window=24, validation=0.2, epochs=10)
score = fitted.summary["validation"]
print(f"beats repeating the last value: {score['rmse'] < score['last_value_rmse']}")

series = fitted.model.read([sys.argv[1]])
paths = fitted.model.forecast(series, steps=12)[:, :, 0]  # members, steps
for month, values in zip(series.future(12), paths.T, strict=True):
    print(f"{month}: {values.mean():6.1f} +- {2 * values.std():.1f}")
