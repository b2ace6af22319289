// A team computes a run of ramps for one block of rows: clamp((x - centre) * slope, low, high),
// each from the input feature `sources` names. table: [outputs, 4], those four numbers.
// Backwards, it takes a run of inputs, whose ramps lie together from `starts`.

KERNEL void ramps(int items, int span, int blocks, int inputs, int outputs, int accumulate,
                  ARRAY(const int, places), IN(table), IN(input), IN(delta), OUT(output)) {
    const int count = BACKWARDS ? inputs : outputs;
    GLOBAL const int *place = AT(places, 0);
    FOR_ITEMS(item) {
        int number = item;
        TAKE(run, number, CEIL_DIV(count, span));
        TAKE(block, number, blocks);
        const int member = number;
        KEEP_LOOP for (int i = run * span; i < min(run * span + span, count); ++i) {
            GLOBAL float *to = AT(output, member) + OFFSET(block, count, i);
#if BACKWARDS
            const vec x = load(AT(input, member) + OFFSET(block, inputs, i));
            vec sum = accumulate ? load(to) : splat(0.0f);
            for (int j = place[i]; j < place[i + 1]; ++j) {
                GLOBAL const float *ramp = AT(table, 0) + 4 * j;
                const vec y = (x - ramp[0]) * ramp[1];
                const vec change = ramp[1] * load(AT(delta, member) + OFFSET(block, outputs, j));
                sum += y > ramp[2] && y < ramp[3] ? change : splat(0.0f);
            }
            store(to, sum);
#else
            GLOBAL const float *ramp = AT(table, 0) + 4 * i;
            const vec x = load(AT(input, member) + OFFSET(block, inputs, place[i]));
            store(to, fn_min(fn_max((x - ramp[0]) * ramp[1], splat(ramp[2])), splat(ramp[3])));
#endif
        }
    }
}
