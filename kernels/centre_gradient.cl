// A team takes one input of LANES centres. The gradient holds the sum over rows of pull * x, and
// becomes that of pull * (x - c) / width^2.

KERNEL void centre_gradient(int items, int inputs, int size, IN(centres), IN(sharpness), IN(pulls),
                            OUT(gradient)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(run, number, CEIL_DIV(size, LANES));
        TAKE(i, number, inputs);
        const int member = number, first = run * LANES, count = size - first;
        const wide at = (wide)i * size + first;
        const vec held = load_first(AT(centres, member) + at, count)
                         * load_first(AT(pulls, member) + first, count);
        const vec moved = load_first(AT(gradient, member) + at, count) - held;
        store_first(AT(gradient, member) + at,
                    moved * load_first(AT(sharpness, member) + first, count), count);
    }
}
