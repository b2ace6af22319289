// A team sums TAP_TILE neighbouring taps x CHANNEL_TILE small channels of one line of one large
// channel's kernel, over a run of the small map's lines. Each run has a partial sum of its own.
{% include "window.h" %}

#define SIZE (LARGE_CHANNELS * KERNEL_Y * KERNEL_X * SMALL_CHANNELS)

KERNEL void convolve_gradient(int items, int splits, int blocks, int accumulate, IN(large),
                              IN(small), OUT(gradient), OUT(bias)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        int number = item;
        TAKE(tap_tile, number, CEIL_DIV(KERNEL_X, TAP_TILE));
        TAKE(ky, number, KERNEL_Y);
        TAKE(source, number, LARGE_CHANNELS);
        TAKE(channel_tile, number, CEIL_DIV(SMALL_CHANNELS, CHANNEL_TILE));
        TAKE(split, number, splits);
        // The last tiles overlap their neighbours, and store only their own sums.
        const int member = number, tile_start = channel_tile * CHANNEL_TILE;
        const int tap_start = tap_tile * TAP_TILE;
        const int first = min(tile_start, SMALL_CHANNELS - CHANNEL_TILE);
        const int kx = min(tap_start, KERNEL_X - TAP_TILE);
        const wide lines = blocks * SMALL_Y;
        const int start = lines * split / splits, end = lines * (split + 1) / splits;
        vec sums[CHANNEL_TILE][TAP_TILE], spilled[CHANNEL_TILE][TAP_TILE];
        UNROLL for (int c = 0; c < CHANNEL_TILE; ++c)
            UNROLL for (int t = 0; t < TAP_TILE; ++t) sums[c][t] = splat(0.0f);
        KEEP_LOOP for (int line = start; line < end; ++line) {
            const int block = line / SMALL_Y, y = line % SMALL_Y, large_y = TO_LARGE(Y, y, ky);
            if (large_y < 0) continue;
            GLOBAL const float *from = AT(large, member) + LARGE_OFFSET(block, source, large_y, 0);
            GLOBAL const float *delta = AT(small, member) + SMALL_OFFSET(block, first, y, 0);
            // Unrolled, the inputs outlive their turn, and push a sum out of 16 registers.
#if LANES < 16
            KEEP_LOOP
#endif
            for (int x = 0; x < SMALL_X; ++x) {
                const int left = x * STRIDE_X + kx - PADDING_X;
                vec inputs[TAP_TILE];
                if (!PADDED_X || (left >= 0 && left + TAP_TILE <= LARGE_X)) {
                    UNROLL for (int t = 0; t < TAP_TILE; ++t)
                        inputs[t] = load(from + (left + t) * LANES);
                } else {
                    UNROLL for (int t = 0; t < TAP_TILE; ++t)
                        inputs[t] = INSIDE(left + t, LARGE_X) < 0
                            ? splat(0.0f) : load(from + (left + t) * LANES);
                }
                UNROLL for (int c = 0; c < CHANNEL_TILE; ++c)
                    UNROLL for (int t = 0; t < TAP_TILE; ++t)
                        sums[c][t] += inputs[t] * load(delta + SMALL_OFFSET(0, c, 0, x));
            }
        }
        UNROLL for (int c = 0; c < CHANNEL_TILE; ++c)
            UNROLL for (int t = 0; t < TAP_TILE; ++t) spilled[c][t] = sums[c][t];
        GLOBAL float *to = AT(gradient, member) + (wide)split * SIZE
            + ((source * KERNEL_Y + ky) * KERNEL_X + kx) * SMALL_CHANNELS + first;
        KEEP_LOOP for (int element = 0; element < CHANNEL_TILE * TAP_TILE; ++element) {
            const int c = element / TAP_TILE, t = element % TAP_TILE;
            const float sum = lane_sum(spilled[c][t]);
            if (IS_FIRST_LANE && first + c >= tile_start && kx + t >= tap_start)
                to[t * SMALL_CHANNELS + c] = accumulate ? to[t * SMALL_CHANNELS + c] + sum : sum;
        }
#if BIASED
        // The teams of a tile share out its channels' biases.
        const int place = tap_tile ? CHANNEL_TILE : source * KERNEL_Y + ky;
        const int last = min(tile_start + CHANNEL_TILE, SMALL_CHANNELS);
        for (int channel = tile_start + place; channel < last;
             channel += LARGE_CHANNELS * KERNEL_Y) {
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
