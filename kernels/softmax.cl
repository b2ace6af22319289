// A team takes one group of `size` features of a block of rows. Forwards, output =
// softmax(input). Backwards, `input` holds those values and the output is the gradient before.

KERNEL void softmax(int items, int blocks, int features, int start, int size, int groups,
                    int accumulate, IN(input), IN(delta), OUT(output)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(group, number, groups);
        TAKE(block, number, blocks);
        const wide offset = OFFSET(block, features, start + group * size);
        GLOBAL const float *x = AT(input, number) + offset;
        GLOBAL float *y = AT(output, number) + offset;
        vec total = splat(0.0f);
#if BACKWARD
        GLOBAL const float *d = AT(delta, number) + offset;
        for (int i = 0; i < size * LANES; i += LANES) total += load(x + i) * load(d + i);
        for (int i = 0; i < size * LANES; i += LANES) {
            const vec gradient = load(x + i) * (load(d + i) - total);
            store(y + i, accumulate ? load(y + i) + gradient : gradient);
        }
#else
        vec top = load(x);
        for (int i = LANES; i < size * LANES; i += LANES) top = fn_max(top, load(x + i));
        for (int i = 0; i < size * LANES; i += LANES) {
            const vec power = fn_exp(load(x + i) - top);
            store(y + i, power);
            total += power;
        }
        for (int i = 0; i < size * LANES; i += LANES) store(y + i, load(y + i) / total);
#endif
    }
}
