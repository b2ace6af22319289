// What the two products that skip zero inputs share. Both have a panel of outputs along the lanes,
// and visit each input's nonzero rows in order. So they add the same terms in the same order as
// dense.cl and dense_gradient.cl do, less the zeros.

// A word has a bit for each of 64 rows.
#define WORD_BLOCKS (64 / LANES)

// Which rows of up to WORD_BLOCKS blocks are not zero. `x` points to one input in the first block.
FUNCTION uwide nonzero_rows(GLOBAL const float *x, int blocks) {
    uwide rows = 0;
    UNROLL for (int b = 0; b < WORD_BLOCKS; ++b)
        if (b < blocks) rows |= (uwide)nonzero_lanes(load(x + OFFSET(b, INPUTS, 0))) << b * LANES;
    return rows;
}

#define FOR_SET_BITS(bit, word) \
    KEEP_LOOP for (uwide left = (word), bit; left && (bit = lowest_bit(left), 1); left &= left - 1)
#define INPUT_OF(x, row) (x)[OFFSET((row) / LANES, INPUTS, 0) + (row) % LANES]
