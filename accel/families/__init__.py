"""The kinds of model that `accel train --model` makes, from data to a trained model."""
