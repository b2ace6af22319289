// A team sums TAP_TILE neighbouring taps of one line of the kernel, for SOURCE_TILE large x
// CHANNEL_TILE small channels, over a run of the small map's lines. Each run has a partial sum of
// its own. SOURCE_TILE divides the large channels.
{% include "window.h" %}

#define SIZE (LARGE_CHANNELS * KERNEL_Y * KERNEL_X * SMALL_CHANNELS)
#define SOURCE_TILES (LARGE_CHANNELS / SOURCE_TILE)
#define FOR_SUMS(s, c, t)                             \
    UNROLL for (int s = 0; s < SOURCE_TILE; ++s)      \
        UNROLL for (int c = 0; c < CHANNEL_TILE; ++c) \
            UNROLL for (int t = 0; t < TAP_TILE; ++t)

KERNEL void convolve_gradient(int items, int splits, int blocks, int accumulate, IN(large),
                              IN(small), OUT(gradient), OUT(bias)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        int number = item;
        TAKE(tap_tile, number, CEIL_DIV(KERNEL_X, TAP_TILE));
        TAKE(ky, number, KERNEL_Y);
        TAKE(source_tile, number, SOURCE_TILES);
        TAKE(channel_tile, number, CEIL_DIV(SMALL_CHANNELS, CHANNEL_TILE));
        TAKE(split, number, splits);
        // The last tiles overlap their neighbours, and store only their own sums.
        const int member = number, tile_start = channel_tile * CHANNEL_TILE;
        const int tap_start = tap_tile * TAP_TILE, source = source_tile * SOURCE_TILE;
        const int first = min(tile_start, SMALL_CHANNELS - CHANNEL_TILE);
        const int kx = TAP_TILE == KERNEL_X ? 0 : min(tap_start, KERNEL_X - TAP_TILE);
        const wide lines = blocks * SMALL_Y;
        const int start = lines * split / splits, end = lines * (split + 1) / splits;
        vec sums[SOURCE_TILE][CHANNEL_TILE][TAP_TILE], spilled[SOURCE_TILE][CHANNEL_TILE][TAP_TILE];
        FOR_SUMS(s, c, t) sums[s][c][t] = splat(0.0f);
        KEEP_LOOP for (int line = start; line < end; ++line) {
            const int block = line / SMALL_Y, y = line % SMALL_Y, large_y = TO_LARGE(Y, y, ky);
            if (large_y < 0) continue;
            GLOBAL const float *from = AT(large, member) + LARGE_OFFSET(block, source, large_y, 0);
            GLOBAL const float *delta = AT(small, member) + SMALL_OFFSET(block, first, y, 0);
            // Positions near the edges have code of their own, without the taps that are outside.
{% for begin, stop, is_inner in stretches %}
            KEEP_LOOP for (int x = {{ begin }}; x < {{ stop }}; ++x) {
                const int left = x * STRIDE_X + kx - PADDING_X;
                FOR_SUMS(s, c, t)
                    if ({{ 1 if is_inner else "INSIDE(left + t, LARGE_X) >= 0" }})
                        sums[s][c][t] += load(from + LARGE_OFFSET(0, s, 0, left + t))
                            * load(delta + SMALL_OFFSET(0, c, 0, x));
            }
{% endfor %}
        }
        FOR_SUMS(s, c, t) spilled[s][c][t] = sums[s][c][t];
        GLOBAL float *corner = AT(gradient, member) + (wide)split * SIZE
            + ((source * KERNEL_Y + ky) * KERNEL_X + kx) * SMALL_CHANNELS + first;
        KEEP_LOOP for (int element = 0; element < SOURCE_TILE * CHANNEL_TILE * TAP_TILE; ++element) {
            const int s = element / (CHANNEL_TILE * TAP_TILE);
            const int c = element / TAP_TILE % CHANNEL_TILE, t = element % TAP_TILE;
            GLOBAL float *to = corner + (s * KERNEL_Y * KERNEL_X + t) * SMALL_CHANNELS + c;
            const float sum = lane_sum(spilled[s][c][t]);
            if (IS_FIRST_LANE && first + c >= tile_start && kx + t >= tap_start)
                *to = accumulate ? *to + sum : sum;
        }
#if BIASED
        // The teams of a tile share out its channels' biases.
        const int place = tap_tile ? CHANNEL_TILE : source_tile * KERNEL_Y + ky;
        const int last = min(tile_start + CHANNEL_TILE, SMALL_CHANNELS);
        for (int channel = tile_start + place; channel < last;
             channel += SOURCE_TILES * KERNEL_Y) {
            vec column = splat(0.0f);
            for (int line = start; line < end; ++line) {
                GLOBAL const float *delta =
                    AT(small, member) + SMALL_OFFSET(line / SMALL_Y, channel, line % SMALL_Y, 0);
                vec part = splat(0.0f);
                for (int x = 0; x < SMALL_X; ++x) part += load(delta + x * LANES);
                column += part;
            }
            const float sum = lane_sum(column);
            GLOBAL float *total = AT(bias, member) + split * SMALL_CHANNELS + channel;
            if (IS_FIRST_LANE) *total = accumulate ? *total + sum : sum;
        }
#endif
    }
}
