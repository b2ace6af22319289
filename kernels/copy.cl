// A team sets a run of a member's array to `keep` times itself plus `take` times the source.
// A factor of zero drops its operand, even one that is not finite.

KERNEL void copy(int items, int span, int size, float keep, float take, IN(source), OUT(target)) {
    FOR_ITEMS(item) {
        const int runs = CEIL_DIV(size, span * LANES), member = item / runs;
        const int first = item % runs * span * LANES, end = min(first + span * LANES, size);
        for (int at = first; at < end; at += LANES) {
            vec value = splat(0.0f);
            if (keep != 0.0f) value += keep * load_first(AT(target, member) + at, end - at);
            if (take != 0.0f) value += take * load_first(AT(source, member) + at, end - at);
            store_first(AT(target, member) + at, value, end - at);
        }
    }
}
