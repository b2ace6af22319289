// A team adds up LANES elements of `splits` partial sums [splits, size], in order.
{% include "jobs.h" %}

KERNEL void sum_partials(int items
{% for j in range(jobs) %}
                         , int first{{ j }}, int splits{{ j }}, int size{{ j }}
                         , int accumulate{{ j }}, IN(partials{{ j }}), OUT(total{{ j }})
{% endfor %}
) {
    FOR_ITEMS(item) {
        const int job = JOB_OF(item), size = PICK(size), splits = PICK(splits);
        int number = item - PICK(first);
        TAKE(vector, number, CEIL_DIV(size, LANES));
        const int member = number, at = vector * LANES;
        GLOBAL const float *partials = PICK_AT(partials, member) + at;
        GLOBAL float *total = PICK_AT(total, member) + at;
        vec sum = PICK(accumulate) ? load_first(total, size - at) : splat(0.0f);
        for (int split = 0; split < splits; ++split)
            sum += load_first(partials + (wide)split * size, size - at);
        store_first(total, sum, size - at);
    }
}
