// A team finds, for each row of a block, the number of the first of its least distances.

KERNEL void nearest(int items, int size, IN(distances), OUT(labels)) {
    FOR_ITEMS(block) {
        GLOBAL const float *d = AT(distances, 0) + OFFSET(block, size, 0);
        vec least = load(d), label = splat(0.0f);
        for (int o = 1; o < size; ++o) {
            const vec distance = load(d + o * LANES);
            label = distance < least ? splat((float)o) : label;
            least = fn_min(least, distance);
        }
        store(AT(labels, 0) + OFFSET(block, 1, 0), label);
    }
}
