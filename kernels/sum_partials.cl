// A team adds up LANES elements of `splits` partial sums [splits, size], in order.

KERNEL void sum_partials(int items, int splits, int size, int accumulate, IN(partials),
                         OUT(total)) {
    FOR_ITEMS(item) {
        const int vectors = CEIL_DIV(size, LANES), member = item / vectors;
        const int at = item % vectors * LANES;
        vec sum = accumulate ? load_first(AT(total, member) + at, size - at) : splat(0.0f);
        for (int split = 0; split < splits; ++split)
            sum += load_first(AT(partials, member) + (wide)split * size + at, size - at);
        store_first(AT(total, member) + at, sum, size - at);
    }
}
