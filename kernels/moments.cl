// A team sums one channel over a run of the batch's elements. Forwards it gives partial moments.
// Backwards it gives the sums of the gradient, and of the gradient times the normalised input.
{% include "clock.h" %}
{% include "batch_moments.h" %}

KERNEL void moments(int items, int splits, int blocks, int channels, int positions, float epsilon,
                    ARRAY(const uint, clock), IN(input), IN(delta), IN(known), OUT(sums)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        int number = item;
        TAKE(channel, number, channels);
        TAKE(split, number, splits);
        const wide elements = blocks * positions;
        const int member = number, start = elements * split / splits;
        const int end = elements * (split + 1) / splits;
#if BACKWARD
        USE_BATCH_MOMENTS(AT(known, member))
        const float pivot = mean, scale = 1.0f / sqrt(variance + epsilon);
#else
        const float pivot = AT(input, member)[OFFSET(0, channels, channel) * positions];
        const float scale = 1.0f;
#endif
        vec first = splat(0.0f), second = splat(0.0f);
        for (int block = start / positions; block * positions < end; ++block) {
            const wide base = OFFSET(block, channels, channel) * positions;
            vec sum = splat(0.0f), product = splat(0.0f);
            for (int p = max(start - block * positions, 0);
                 p < min(end - block * positions, positions); ++p) {
                const vec x = load(AT(input, member) + base + p * LANES) - pivot;
                const vec term = BACKWARD ? load(AT(delta, member) + base + p * LANES) : x;
                sum += term;
                product += term * x;
            }
            first += ROW_NUMBERS(block) < TIME(COUNT) ? sum : splat(0.0f);
            second += ROW_NUMBERS(block) < TIME(COUNT) ? product : splat(0.0f);
        }
        const float first_total = lane_sum(first), second_total = lane_sum(second);
        GLOBAL float *to = AT(sums, member) + split * 3 * channels + channel;
        if (IS_FIRST_LANE) {
            to[0] = first_total;
            to[channels] = second_total * scale;
            to[2 * channels] = split ? 0.0f : pivot;
        }
    }
}
