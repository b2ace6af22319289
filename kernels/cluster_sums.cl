// Adds each row, weighted and in order, to sums[its label]; the last column adds up the weights.
// A team's lanes lie along the inputs.

KERNEL void cluster_sums(int items, int rows, int inputs, IN(input), IN(labels), IN(weights),
                         OUT(sums)) {
#if GPU
    // A team takes one centre, and looks through the rows for its own.
    FOR_ITEMS(centre) {
        GLOBAL float *sum = AT(sums, 0) + (wide)centre * (inputs + 1);
        for (int row = 0; row < rows; ++row) {
            if (AT(labels, 0)[row] != (float)centre) continue;
            GLOBAL const float *x = AT(input, 0) + OFFSET(row / LANES, inputs, 0) + row % LANES;
            for (int i = LANE; i <= inputs; i += LANES)
                sum[i] += AT(weights, 0)[row] * (i < inputs ? x[i * LANES] : 1.0f);
        }
    }
#else
    // A team takes LANES columns of every centre, and turns each block of rows in registers.
    FOR_ITEMS(item) {
        const int first = item * LANES, count = inputs + 1 - first;
        for (int start = 0; start < rows; start += LANES) {
            GLOBAL const float *x = AT(input, 0) + OFFSET(start / LANES, inputs, first);
            vec square[LANES];
            UNROLL FOR_LANES(i) square[i] = first + i < inputs ? load(x + i * LANES) : splat(1.0f);
            transpose(square);
            for (int row = start; row < min(start + LANES, rows); ++row) {
                GLOBAL float *sum = AT(sums, 0) + (wide)AT(labels, 0)[row] * (inputs + 1) + first;
                const vec more = AT(weights, 0)[row] * square[row - start];
                store_first(sum, load_first(sum, count) + more, count);
            }
        }
    }
#endif
}
