// Backpropagation through time. `carried` holds the gradients at the state and at the memory, on
// their way to the step before; they are dropped every `truncate` steps from the end.
{% include "recur.h" %}

KERNEL void recur_back(int steps, int blocks, int truncate, IN(weights), IN(states), IN(memories),
                       IN(saved), IN(delta), OUT(carried), OUT(input_deltas), OUT(state_deltas)) {
    const int member = GROUP / blocks, block = GROUP % blocks;
    for (int step = steps - 1; step >= 0; --step) {
        const bool afresh = (steps - 1 - step) % truncate == 0;
        KEEP_LOOP for (int unit = TEAM; unit < UNITS; unit += TEAMS) {
            GLOBAL float *to_h = PLACE(carried, 2 * UNITS, 0, unit), *to_c = to_h + UNITS * LANES;
            const vec h = load(PLACE(states, UNITS, step, unit));
            const vec next_h = load(PLACE(states, UNITS, step + 1, unit));
            const vec dh =
                load(PLACE(delta, UNITS, step, unit)) + (afresh ? splat(0.0f) : load(to_h));
{% if cell.has_memory %}
            const vec c = load(PLACE(memories, UNITS, step, unit));
            const vec next_c = load(PLACE(memories, UNITS, step + 1, unit));
            const vec dc = afresh ? splat(0.0f) : load(to_c);
{% endif %}
{% for name in cell.saves %}
            const vec {{ name }} = load(
                PLACE(saved, {{ loop.length }} * UNITS, step, {{ loop.index0 }} * UNITS + unit));
{% endfor %}
{% for name, formula in cell.backward %}
            const vec {{ name }} = {{ formula.c() }};
{% endfor %}
            store(to_h, back_h);
{% if cell.has_memory %}
            store(to_c, back_c);
{% endif %}
{% for gate in range(GATES) %}
            store(PLACE(input_deltas, SUMS, step, {{ gate }} * UNITS + unit), da{{ gate }});
{% if cell.sums_differ %}
            store(PLACE(state_deltas, SUMS, step, {{ gate }} * UNITS + unit), db{{ gate }});
{% endif %}
{% endfor %}
        }
        MEET();
        add_product(PLACE(carried, 2 * UNITS, 0, 0), true, PLACE(state_deltas, SUMS, step, 0),
                    AT(weights, member), SUMS, UNITS, 1, SUMS);
        MEET();
    }
}
