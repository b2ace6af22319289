"""Train a belief net on images, and draw what it dreams in generated.png.

python examples/generate_digits.py [DATA]       digits by default; try mnist
"""

import sys

import accel
from accel.plots.pictures import plot_images

data = sys.argv[1] if len(sys.argv) > 1 else "digits"
hidden, epochs, lr = ((64, 64), 40, 0.03) if data == "digits" else ((500, 500), 10, 0.005)
model = accel.fit(data, model="belief", hidden=hidden, gibbs=3, epochs=epochs, lr=lr).model

samples = model.generate(64, steps=500)
print(f"images drawn: {len(samples)}")
plot_images("generated.png", model.rows(samples).x)
