// A team computes CHANNEL_TILE channels x LINE_TILE neighbouring positions of one line, for a
// block of rows, in registers. Lanes lie across rows, so weights are broadcast and any kernel,
// stride and width vectorises. Weights are [large channels, KERNEL_Y, KERNEL_X, small channels].
{% include "window.h" %}
{% include "epilogue.h" %}

#define TAPS (KERNEL_Y * KERNEL_X)
#if TRANSPOSED
#define SOURCE_CHANNELS SMALL_CHANNELS
#define CHANNELS LARGE_CHANNELS
#define HEIGHT LARGE_Y
#define WIDTH LARGE_X
#define TO_SOURCE TO_SMALL
#define SOURCE_OFFSET SMALL_OFFSET
#define OUTPUT_OFFSET LARGE_OFFSET
#define SOURCE_SHIFT(positions) ((positions) / STRIDE_X)
#define WEIGHT(source, tap, channel) (((channel) * TAPS + (tap)) * SMALL_CHANNELS + (source))
#else
#define SOURCE_CHANNELS LARGE_CHANNELS
#define CHANNELS SMALL_CHANNELS
#define HEIGHT SMALL_Y
#define WIDTH SMALL_X
#define TO_SOURCE TO_LARGE
#define SOURCE_OFFSET LARGE_OFFSET
#define OUTPUT_OFFSET SMALL_OFFSET
#define SOURCE_SHIFT(positions) ((positions) * STRIDE_X)
#define WEIGHT(source, tap, channel) (((source) * TAPS + (tap)) * SMALL_CHANNELS + (channel))
#endif

KERNEL void convolve(int items, int blocks, IN(input), IN(weights), IN(bias), IN(values),
                     OUT(output)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(tile, number, CEIL_DIV(WIDTH, LINE_TILE));
        TAKE(channel_tile, number, CEIL_DIV(CHANNELS, CHANNEL_TILE));
        TAKE(y, number, HEIGHT);
        TAKE(block, number, blocks);
        // The last tile of channels overlaps its neighbour, and stores only its own.
        const int member = number, x = tile * LINE_TILE, tile_start = channel_tile * CHANNEL_TILE;
        const int first = min(tile_start, CHANNELS - CHANNEL_TILE);
        vec spilled[CHANNEL_TILE][LINE_TILE];
        // Tiles that meet the edges alike share code, in which the taps outside are left out.
{% for run in runs %}
        if (x >= {{ run.start }} && x < {{ run.stop }}) {
            vec sums[CHANNEL_TILE][LINE_TILE];
            UNROLL for (int c = 0; c < CHANNEL_TILE; ++c)
                UNROLL for (int p = 0; p < LINE_TILE; ++p)
                    sums[c][p] = splat(BIASED ? AT(bias, member)[first + c] : 0.0f);
            KEEP_LOOP for (int ky = 0; ky < KERNEL_Y; ++ky) {
                const int source_y = TO_SOURCE(Y, y, ky);
                if (source_y < 0) continue;
                GLOBAL const float *line = AT(input, member)
                    + SOURCE_OFFSET(block, 0, source_y, SOURCE_SHIFT(x - {{ run.start }}));
                GLOBAL const float *w = AT(weights, member) + WEIGHT(0, ky * KERNEL_X, first);
                KEEP_LOOP for (int source = 0; source < SOURCE_CHANNELS; ++source) {
{% for kx, reads in run.taps %}
                    UNROLL for (int c = 0; c < CHANNEL_TILE; ++c) {
{% for p, source_x in reads %}
                        sums[c][{{ p }}] +=
                            w[WEIGHT(0, {{ kx }}, c)] * load(line + {{ source_x }} * LANES);
{% endfor %}
                    }
{% endfor %}
                    line += SOURCE_OFFSET(0, 1, 0, 0);
                    w += WEIGHT(1, 0, 0);
                }
            }
            UNROLL for (int c = 0; c < CHANNEL_TILE; ++c)
                UNROLL for (int p = 0; p < LINE_TILE; ++p) spilled[c][p] = sums[c][p];
        }
{% endfor %}
        SPILL_LOOP for (int c = 0; c < CHANNEL_TILE; ++c)
            UNROLL for (int p = 0; p < LINE_TILE; ++p)
                if (first + c >= tile_start && x + p < WIDTH)
                    FINISH(AT(output, member), AT(values, member),
                           OUTPUT_OFFSET(block, first + c, y, x + p), spilled[c][p]);
    }
}
