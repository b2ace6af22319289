"""Learn to take Gaussian noise out of images, and draw the result in denoised.png.

python examples/denoise.py [DATA]       digits by default; try mnist
"""

import sys

import accel
from accel.plots.pictures import plot_reconstructions

data = sys.argv[1] if len(sys.argv) > 1 else "digits"
fitted = accel.fit(data, model="autoencoder", noise=0.3, validation=0.1)
model, score = fitted.model, fitted.summary["validation"]
print(f"squared error with noise: {score['noisy_error']:.3f}")
print(f"after the net: {score['denoised_error']:.3f}")

clean = model.rows(fitted.problem.validation)
noisy = model.corrupted(clean)
denoised = model.outputs(noisy).reshape(clean.x.shape)
versions = {"clean": clean.x, "with noise": noisy.x, "denoised": denoised}
plot_reconstructions("denoised.png", versions, model.errors(noisy, clean))
