// A team takes a run of the rows of one member's weights [inputs, outputs].
// Forwards: result = scale[row] * weights. Backwards, `result` holds the gradient at that product:
// the scale's gradient is taken from it, and it becomes the gradient of the weights.

KERNEL void scale_rows(int items, int span, int inputs, int outputs, IN(scale), IN(weights),
                       OUT(result), OUT(scale_gradient)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        const int runs = CEIL_DIV(inputs, span), member = item / runs, first = item % runs * span;
        KEEP_LOOP for (int row = first; row < min(first + span, inputs); ++row) {
            GLOBAL const float *w = AT(weights, member) + (wide)row * outputs;
            GLOBAL float *to = AT(result, member) + (wide)row * outputs;
            const float factor = AT(scale, member)[row];
            vec sum = splat(0.0f);
            for (int at = 0; at < outputs; at += LANES) {
                const vec weight = load_first(w + at, outputs - at);
                const vec value = BACKWARDS ? load_first(to + at, outputs - at) : weight;
                sum += value * weight;
                store_first(to + at, factor * value, outputs - at);
            }
#if BACKWARDS
            const float total = lane_sum(sum);
            if (IS_FIRST_LANE) AT(scale_gradient, member)[row] = total;
#endif
        }
    }
}
