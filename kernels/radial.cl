// A team finishes the squared distances from a block of rows to a run of centres. If DIRECT it
// sums the squared differences; otherwise the output holds what centre_terms.cl's product gave.
// If GAUSSIAN it applies the bell, and if SCALED it multiplies by each row's `scale`.

KERNEL void radial(int items, int span, int blocks, int inputs, int size, float farthest, IN(input),
                   IN(centres), IN(sharpness), IN(scale), OUT(output)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(run, number, CEIL_DIV(size, span));
        TAKE(block, number, blocks);
        const int member = number;
        GLOBAL const float *x = AT(input, member) + OFFSET(block, inputs, 0);
        GLOBAL const float *c = AT(centres, member);
        vec from_first = splat(0.0f);
        for (int i = 0; !DIRECT && i < inputs; ++i) {
            const vec gap = load(x + i * LANES) - c[(wide)i * size];
            from_first += gap * gap;
        }
        for (int o = run * span; o < min(size, (run + 1) * span); ++o) {
            GLOBAL float *to = AT(output, member) + OFFSET(block, size, o);
            vec value = DIRECT ? splat(0.0f) : fn_max(load(to) + from_first, splat(0.0f));
            for (int i = 0; DIRECT && i < inputs; ++i) {
                const vec gap = load(x + i * LANES) - c[i * size + o];
                value += gap * gap;
            }
            if (GAUSSIAN)
                value = bounded_exp(
                    -fn_min(value * (0.5f * AT(sharpness, member)[o]), splat(farthest)));
            store(to, SCALED ? value * load(AT(scale, member) + OFFSET(block, 1, 0)) : value);
        }
    }
}
