// dense.cl on a CPU, for transposed weights [OUTPUTS, INPUTS] and no more than THIN_ROWS rows. The
// inputs lie along the lanes, and a team takes the dot products of LANES outputs with each row.
{% include "epilogue.h" %}

#define VECTORS CEIL_DIV(INPUTS, LANES)

KERNEL void thin_dense(int items, int rows, int blocks, IN(input), IN(weights), IN(bias),
                       IN(values), OUT(output)) {
    lanes turned[THIN_ROWS][VECTORS];
    int turned_for = -1;
    FOR_ITEMS(item) {
        const int tiles = CEIL_DIV(OUTPUTS, LANES), first = item % tiles * LANES;
        const int block = item / tiles % blocks, member = item / tiles / blocks;
        GLOBAL const float *x = AT(input, member) + OFFSET(block, INPUTS, 0);
        KEEP_LOOP for (int row = 0; row < rows && turned_for != item / tiles; ++row) {
            turned[row][VECTORS - 1].all = splat(0.0f);
            for (int i = 0; i < INPUTS; ++i)
                turned[row][i / LANES].lane[i % LANES] = x[i * LANES + row];
        }
        turned_for = item / tiles;
        vec square[LANES];
        UNROLL FOR_LANES(row) square[row] = splat(0.0f);
        KEEP_LOOP for (int row = 0; row < rows; ++row) {
            vec sums[LANES];
            UNROLL FOR_LANES(o) sums[o] = splat(0.0f);
            KEEP_LOOP for (int i = 0; i < INPUTS; i += LANES)
                UNROLL FOR_LANES(o) {
                    const wide line = (wide)min(first + o, OUTPUTS - 1) * INPUTS;
                    sums[o] += turned[row][i / LANES].all
                        * load_first(AT(weights, member) + line + i, INPUTS - i);
                }
            square[row] = lane_sums(sums);
        }
        transpose(square);
        KEEP_LOOP for (int o = first; o < min(first + LANES, OUTPUTS); ++o)
            FINISH(AT(output, member), AT(values, member), OFFSET(block, OUTPUTS, o),
                   square[o - first] + (BIASED ? AT(bias, member)[o] : 0.0f));
    }
}
