"""The kinds of model that `accel.fit` makes, from data to a trained model."""
