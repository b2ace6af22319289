// A team takes a block of rows, and writes the gradient from which the backward pass finds one
// output's row of the Jacobian; accel/ops/gauss_newton.py explains it. That output's softmax runs
// from `first` up to `end`.

#define SUM(o) load(AT(sums, member) + OFFSET(block, features, o))

KERNEL void curvature_root(int items, int blocks, int features, int output, int first, int end,
                           IN(sums), IN(targets), IN(weights), OUT(deltas)) {
    FOR_ITEMS(item) {
        const int member = item / blocks, block = item % blocks;
        const vec weight = load(AT(weights, member) + OFFSET(block, 1, 0));
        const vec t = load(AT(targets, member) + OFFSET(block, features, output)), x = SUM(output);
{% if softmax %}
        vec top = x, total = splat(0.0f);
        for (int o = first; o < end; ++o) top = fn_max(top, SUM(o));
        for (int o = first; o < end; ++o) total += bounded_exp(SUM(o) - top);
        const vec y = bounded_exp(x - top) / total;
{% else %}
        const vec y = {{ function.value.c() }};
{% endif %}
        const vec curvature = weight * ({{ curvature.c() }});
        const vec root = t == t && curvature > 0.0f ? fn_sqrt(curvature) : splat(0.0f);
        for (int o = 0; o < features; ++o) {
            vec share = splat(o == output ? 1.0f : 0.0f);
{% if softmax %}
            if (o >= first && o < end) share -= bounded_exp(SUM(o) - top) / total;
{% endif %}
            store(AT(deltas, member) + OFFSET(block, features, o), root * share);
        }
    }
}
