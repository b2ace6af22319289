"""Images as a net's inputs: their shape, and what their pixels are divided by."""

import warnings

import numpy as np

from accel.data.options import DataWarning
from accel.errors import DataError


def full_range(images: np.ndarray) -> float:
    """The value of white in deep images, from the fewest usual bits that hold their largest."""
    peak = float(np.abs(images).max(initial=0))
    return next((float(2**n - 1) for n in (1, 8, 10, 12, 14, 16) if peak <= 2**n - 1), peak)


def rescale_files(images: np.ndarray, depth: int, scale: float, trained_depth: int) -> np.ndarray:
    """The pixels of image files, in the range of those that a model was trained on."""
    white = 255.0 if depth == 8 else full_range(images)
    if depth == trained_depth or white == scale:
        return images
    return images * np.float32(scale / white)


def fit_pixel_scale(images: np.ndarray, file_depth: int = 0) -> float:
    """What pixels are divided by: 255 for bytes and their like, else the largest magnitude."""
    low, high = float(images.min()), float(images.max())
    if images.dtype == np.uint8:
        # Pillow keeps only the high byte of deep colour, so 12-bit files come out this dark.
        return high if file_depth and images.shape[1] == 3 and 0 < high < 64 else 255.0
    if file_depth:
        sample = images.reshape(-1)[:: 1 + images.size // 1_000_003]
        bright = float(np.quantile(np.abs(sample), 0.999))
        if 0 < 4 * bright < max(-low, high):  # a few hot pixels
            return bright
    if low >= 0 and 127 < high <= 255:
        return 255.0
    magnitude = max(-low, high)
    return 1.0 if magnitude == 0 or 0.5 <= magnitude <= 1 else magnitude


def resized(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """[rows, channels, height, width] at another height and width."""
    from PIL import Image

    if images.shape[2:] == size:
        return images
    images = images if images.dtype == np.uint8 else images.astype(np.float32)
    result = np.empty((*images.shape[:2], *size), images.dtype)
    for place in np.ndindex(images.shape[:2]):
        result[place] = Image.fromarray(images[place]).resize((size[1], size[0]))
    return result


def encode_pixels(array: np.ndarray, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """[rows, *shape]. Bytes that want dividing by 255 are left to the device."""
    images = _as_shape(array, shape)
    if images.dtype == np.uint8 and scale == 255:
        return images
    if images.dtype == object or not np.isfinite(images).all():
        raise DataError("some pixels are not finite numbers; correct or remove those images")
    peak = float(images.max(initial=0))
    looks_like_bytes = 16 * scale < peak <= 255 and images.min() >= 0
    if looks_like_bytes or (scale == 255 and 0 < peak <= 1 and images.dtype.kind == "f"):
        message = f"these pixels reach {peak:g}, but the model was trained on 0 to {scale:g}"
        warnings.warn(f"{message}; rescale them if that is not meant", DataWarning, stacklevel=2)
    return np.divide(images, np.float32(scale), dtype=np.float32, order="C")


def _as_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    flat = (int(np.prod(shape)),)
    forms = [shape, flat, shape[1:]] if shape[0] == 1 else [shape, flat]
    if array.shape[1:] in forms or array.shape in forms:
        return array.reshape(-1, *shape)
    channels_last = (*shape[1:], shape[0])
    if channels_last in (array.shape[1:], array.shape):
        return np.moveaxis(array.reshape(-1, *channels_last), -1, 1)
    raise DataError(
        f"the model takes images of {'x'.join(map(str, shape))} or rows of {flat[0]} pixels, but "
        f"the data has the shape {array.shape}; give images like those it was trained on"
    )
