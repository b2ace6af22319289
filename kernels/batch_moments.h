// `moments` is [3, channels]: the sums of (x - pivot) and of its square, and the pivot, which is
// the channel's first value and keeps a large mean from swamping the variance.

#define USE_BATCH_MOMENTS(moments)                                                         \
    const float count = (float)TIME(COUNT) * positions, offset = (moments)[channel] / count; \
    const float mean = (moments)[2 * channels + channel] + offset;                         \
    const float variance = fmax((moments)[channels + channel] / count - offset * offset, 0.0f);
