// What both directions through time share. A work-group of TEAMS teams takes one block of rows of
// one member through all the steps, and its teams share out the units. A GPU uses this shape
// only for layers too large for recur_rows.h.

#define SUMS (GATES * UNITS)
#define TEAM (THREAD / LANES)
#if GPU
#define MEET() BARRIER()
#else
#define MEET()
#endif
// A tensor's `feature`, at a step of this work-group's rows.
#define PLACE(tensor, features, step, feature) \
    (AT(tensor, member) + OFFSET((step) * blocks + block, features, feature))
#define PERIOD(unit) splat((float)(1 << ((unit) * MODULES / UNITS)))

// to[o] += the sum over i of w[i * input_stride + o * output_stride] * from[i].
FUNCTION void add_product(GLOBAL float *to, bool adding, GLOBAL const float *from,
                          GLOBAL const float *w, int inputs, int outputs, int input_stride,
                          int output_stride) {
    KEEP_LOOP for (int tile_start = TEAM * TILE; tile_start < outputs; tile_start += TEAMS * TILE) {
        const int first = min(tile_start, outputs - TILE);
        vec sums[TILE];
        UNROLL for (int o = 0; o < TILE; ++o) sums[o] = splat(0.0f);
        GLOBAL const float *column = w + first * output_stride;
        for (int i = 0; i < inputs; ++i)
            UNROLL for (int o = 0; o < TILE; ++o)
                sums[o] += column[i * input_stride + o * output_stride] * load(from + i * LANES);
        UNROLL for (int o = 0; o < TILE; ++o) {
            GLOBAL float *sum = to + (first + o) * LANES;
            if (first + o >= tile_start) store(sum, adding ? load(sum) + sums[o] : sums[o]);
        }
    }
}
