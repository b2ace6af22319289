// A team computes a formula of x, the run-time amount a, a uniform u and a normal n, for a run
// of elements. Their numbers depend on the member's key, the purpose, the step and their places.
{% include "random.h" %}
{% include "clock.h" %}

KERNEL void sample(int items, int span, int blocks, int step_blocks, int features, int rows,
                   int purpose, float amount, ARRAY(const uint, clock), ARRAY(const uint, keys),
                   IN(input), OUT(output)) {
    FOR_ITEMS(item) {
        const int elements = blocks * features, runs = CEIL_DIV(elements, span);
        const int member = item / runs, first = item % runs * span;
        const uint key = fold(fold(AT(keys, member)[0], purpose), TIME(STEP));
        int block = first / features, feature = first % features;
        KEEP_LOOP for (int element = first; element < min(first + span, elements); ++element) {
            const uint place = (uint)(block / step_blocks * features + feature) * rows;
            const uvec bits = fold_lanes(key, ROW_NUMBERS(block % step_blocks) + place);
            const vec x = load(AT(input, member) + (wide)element * LANES), a = splat(amount);
            const vec u = unit(bits), n = NORMAL ? gaussian(bits) : u, result = {{ formula }};
            GLOBAL float *to = AT(output, member) + (wide)element * LANES;
            store(to, ACCUMULATE ? load(to) + result : result);
            if (++feature == features) feature = 0, ++block;
        }
    }
}
