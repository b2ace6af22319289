// A team takes one input of a block of rows: the sum over centres of pull * (c - x) / width^2.

KERNEL void radial_back(int items, int blocks, int inputs, int size, int accumulate, IN(input),
                        IN(centres), IN(sharpness), IN(pull), OUT(gradient)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(i, number, inputs);
        TAKE(block, number, blocks);
        const int member = number;
        GLOBAL const float *c = AT(centres, member) + (wide)i * size;
        GLOBAL float *to = AT(gradient, member) + OFFSET(block, inputs, i);
        const vec x = load(AT(input, member) + OFFSET(block, inputs, i));
        vec sum = accumulate ? load(to) : splat(0.0f);
        for (int o = 0; o < size; ++o)
            sum += load(AT(pull, member) + OFFSET(block, size, o)) * AT(sharpness, member)[o]
                * (c[o] - x);
        store(to, sum);
    }
}
