"""Squeeze each image into 8 numbers, and draw what comes back in compressed.png.

python examples/compress.py [DATA]       digits by default; try mnist
"""

import sys

import accel
from accel.plots.pictures import plot_reconstructions

data = sys.argv[1] if len(sys.argv) > 1 else "digits"
fitted = accel.fit(data, model="autoencoder", hidden=(128, 8), validation=0.1)
model, unseen = fitted.model, fitted.problem.validation

codes = model.encode(unseen)
images = model.decode(codes)
print(f"{images[0].size} pixels in {codes.shape[1]} numbers")
print(f"squared error on unseen images: {model.evaluate(unseen)['squared_error']:.3f}")

scaled = {"input": model.rows(unseen).x, "decoded": model.rows(images).x}
plot_reconstructions("compressed.png", scaled, model.errors(unseen))
