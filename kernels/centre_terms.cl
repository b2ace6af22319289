// A team takes LANES centres. With o the first centre and s = c - o,
//     |x - c|^2 = |x - o|^2 + x . (-2 s) + s . (s + 2 o),
// so a dense layer with these weights and biases does nearly all the work of the distances.

KERNEL void centre_terms(int items, int inputs, int size, IN(centres), IN(log_widths),
                         OUT(weights), OUT(bias), OUT(sharpness)) {
    FOR_ITEMS(item) {
        const int member = item / CEIL_DIV(size, LANES);
        const int first = item % CEIL_DIV(size, LANES) * LANES;
        const int count = size - first;
        vec sum = splat(0.0f);
        for (int i = 0; i < inputs; ++i) {
            GLOBAL const float *c = AT(centres, member) + (wide)i * size;
            const vec shifted = load_first(c + first, count) - c[0];
            store_first(AT(weights, member) + (wide)i * size + first, -2.0f * shifted, count);
            sum += shifted * (shifted + 2.0f * c[0]);
        }
        store_first(AT(bias, member) + first, sum, count);
        const vec log_width = load_first(AT(log_widths, member) + first, count);
        store_first(AT(sharpness, member) + first, fn_exp(-2.0f * log_width), count);
    }
}
