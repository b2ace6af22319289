// A team takes one input of a dense layer, for a block of rows. It writes that input's weights'
// features of the Jacobian: the input times each output's gradient. The bias is one more input.

KERNEL void jacobian(int items, int blocks, int inputs, int outputs, int biased, int features,
                     int first_weight, int first_bias, IN(input), IN(delta), OUT(jacobian)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(source, number, inputs + biased);
        TAKE(block, number, blocks);
        const int member = number;
        const bool is_bias = source == inputs;
        const vec x = is_bias ? splat(1.0f) : load(AT(input, member) + OFFSET(block, inputs, source));
        const int first = is_bias ? first_bias : first_weight + source * outputs;
        for (int o = 0; o < outputs; ++o)
            store(AT(jacobian, member) + OFFSET(block, features, first + o),
                  x * load(AT(delta, member) + OFFSET(block, outputs, o)));
    }
}
