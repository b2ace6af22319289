// A team fills one line of one channel of a block of rows, from the input moved down and right by
// (top, left) and by each row's own random shift, or mirrored. From outside come zeros.
{% include "random.h" %}
{% include "clock.h" %}

KERNEL void move(int items, int blocks, int step_blocks, int channels, int from_height,
                 int from_width, int height, int width, int top, int left, int most, int sign,
                 int mirrors, int accumulate, int purpose, ARRAY(const uint, clock),
                 ARRAY(const uint, keys), IN(input), OUT(output)) {
    FOR_ITEMS(item) {
        int number = item;
        TAKE(y, number, height);
        TAKE(channel, number, channels);
        TAKE(block, number, blocks);
        const uint key = fold(fold(AT(keys, number)[0], purpose), TIME(STEP));
        GLOBAL const float *map =
            AT(input, number) + OFFSET(block, channels, channel) * from_height * from_width;
        GLOBAL float *line =
            AT(output, number) + (OFFSET(block, channels, channel) * height + y * LANES) * width;
        FOR_LANES(lane) {
            const uint bits = fold(key, block % step_blocks * LANES + lane), choices = 2 * most + 1;
            const int from_y = y - top - sign * ((int)((bits & 0xffffu) % choices) - most);
            const int right = left + sign * ((int)((bits >> 16) % choices) - most);
            const bool on_map = from_y >= 0 && from_y < from_height;
            for (int x = 0; x < width; ++x) {
                const int from_x = mirrors && bits >> 31 ? from_width - 1 - x : x - right;
                const bool inside = on_map && from_x >= 0 && from_x < from_width;
                const float value =
                    inside ? map[(wide)(from_y * from_width + from_x) * LANES + lane] : 0.0f;
                line[x * LANES + lane] = accumulate ? line[x * LANES + lane] + value : value;
            }
        }
    }
}
