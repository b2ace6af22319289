// A team sums one channel of one member, over its positions and all the rows.

KERNEL void channel_sums(int items, int channels, int blocks, int step_blocks, int rows,
                         int positions, IN(values), OUT(sums)) {
    USES_LANE_SUM
    FOR_ITEMS(item) {
        const int member = item / channels, channel = item % channels;
        vec sum = splat(0.0f);
        for (int block = 0; block < blocks; ++block) {
            GLOBAL const float *x =
                AT(values, member) + OFFSET(block, channels, channel) * positions;
            vec part = splat(0.0f);
            for (int p = 0; p < positions; ++p) part += load(x + p * LANES);
            sum += ROW_NUMBERS(block % step_blocks) < (uint)rows ? part : splat(0.0f);
        }
        const float total = lane_sum(sum);
        if (IS_FIRST_LANE) AT(sums, member)[channel] = total;
    }
}
