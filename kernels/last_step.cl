// A team takes `span` features of a block of rows, and looks through the steps for each row's last.

KERNEL void last_step(int items, int span, int steps, int blocks, int features, int accumulate,
                      OUT(sequence), IN(lengths), OUT(last)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(run, number, features / span);
        TAKE(block, number, blocks);
        const vec length = load(AT(lengths, 0) + OFFSET(block, 1, 0));
        GLOBAL float *end = AT(last, number) + OFFSET(block, features, run * span);
        for (int step = 0; step < steps; ++step) {
            GLOBAL float *now =
                AT(sequence, number) + OFFSET(step * blocks + block, features, run * span);
            for (int i = 0; i < span * LANES; i += LANES) {
#if BACKWARD
                const vec gradient = length == step + 1.0f ? load(end + i) : splat(0.0f);
                store(now + i, accumulate ? load(now + i) + gradient : gradient);
#else
                const vec before = step ? load(end + i) : splat(0.0f);
                store(end + i, length == step + 1.0f ? load(now + i) : before);
#endif
            }
        }
    }
}
