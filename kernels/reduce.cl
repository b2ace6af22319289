// A team sums a term of each element in one of `splits` runs of a member's array.

KERNEL void reduce(int items, int splits, int size, IN(values), OUT(sums)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        const int member = item / splits, split = item % splits;
        const wide vectors = CEIL_DIV(size, LANES);
        vec sum = splat(0.0f);
        for (int v = vectors * split / splits; v < vectors * (split + 1) / splits; ++v) {
            const vec x = load_first(AT(values, member) + v * LANES, size - v * LANES);
            sum += SQUARED ? x * x : x;
        }
        const float total = lane_sum(sum);
        if (IS_FIRST_LANE) AT(sums, member)[split] = total;
    }
}
