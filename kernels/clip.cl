// A team scales a run of a member's gradient, if the whole is longer than `limit`.

KERNEL void clip(int items, int span, int size, int splits, float limit, IN(squares),
                 OUT(gradients)) {
    FOR_ITEMS(item) {
        const int runs = CEIL_DIV(size, span * LANES), member = item / runs;
        const int first = item % runs * span * LANES, end = min(first + span * LANES, size);
        float square = 0.0f;
        for (int split = 0; split < splits; ++split) square += AT(squares, member)[split];
        if (square <= limit * limit) continue;
        for (int at = first; at < end; at += LANES) {
            GLOBAL float *g = AT(gradients, member) + at;
            store_first(g, load_first(g, end - at) * (limit / sqrt(square)), end - at);
        }
    }
}
