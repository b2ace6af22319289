"""Models from PyTorch. The way back is `Model.to_torch`."""
