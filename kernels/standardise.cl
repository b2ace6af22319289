// A team takes up to `span` positions of one channel of a block of rows. Forwards, output =
// scale * (input - mean) / deviation + shift. Backwards it is the gradient at the input.
{% include "clock.h" %}
{% include "batch_moments.h" %}
{% include "epilogue.h" %}

KERNEL void standardise(int items, int span, int blocks, int channels, int positions, float epsilon,
                        float momentum, ARRAY(const uint, clock), IN(input), IN(moments),
                        IN(scales), IN(shifts), OUT(means), OUT(variances), IN(delta), IN(sums),
                        IN(values), OUT(output)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(run, number, CEIL_DIV(positions, span));
        TAKE(channel, number, channels);
        TAKE(block, number, blocks);
        const int member = number;
        GLOBAL float *kept_mean = AT(means, member) + channel;
        GLOBAL float *kept_variance = AT(variances, member) + channel;
#if TRAINING
        USE_BATCH_MOMENTS(AT(moments, member))
        if (!BACKWARD && !run && !block && IS_FIRST_LANE) {
            *kept_mean += momentum * (mean - *kept_mean);
            *kept_variance +=
                momentum * (variance * count / fmax(count - 1.0f, 1.0f) - *kept_variance);
        }
#else
        const float mean = *kept_mean, variance = *kept_variance;
#endif
        const float inverse = 1.0f / sqrt(variance + epsilon);
        const float gain = AT(scales, member)[channel] * inverse;
#if BACKWARD && TRAINING
        const float level = AT(sums, member)[channel] / count;
        const float tilt = AT(sums, member)[channels + channel] / count * inverse;
#else
        const float level = 0.0f, tilt = 0.0f, shift = AT(shifts, member)[channel];
#endif
        for (int p = run * span; p < min(run * span + span, positions); ++p) {
            const wide at = OFFSET(block, channels, channel) * positions + p * LANES;
            const vec x = load(AT(input, member) + at) - mean;
#if BACKWARD
            const vec gradient = gain * (load(AT(delta, member) + at) - level - tilt * x);
            const vec result = ROW_NUMBERS(block) < TIME(COUNT) ? gradient : splat(0.0f);
#else
            const vec result = gain * x + shift;
#endif
            FINISH(AT(output, member), AT(values, member), at, result);
        }
    }
}
