// recur.cl in its GPU shape; see recur_rows.h.
{% include "recur_rows.h" %}

#define WEIGHT(sum, i) AT(weights, member)[(i) * SUMS + (sum)]

KERNEL void recur_rows(int steps, int blocks, IN(input_sums), IN(weights), IN(bias), OUT(states),
                       OUT(memories), OUT(saved)) {
    LOCAL_ARRAY float state[UNITS * ROWS], state_sums[SUMS * ROWS];
    TAKE_ROWS;
    LOAD_WEIGHTS;
    FOR_THREAD_UNITS(unit) STAGED(state, unit) = ELEMENT(states, UNITS, 0, unit);
    KEEP_LOOP for (int step = 0; step < steps; ++step) {
        BARRIER();
        MULTIPLY(state_sums, state)
        BARRIER();
        FOR_THREAD_UNITS(unit) {
            const float h = STAGED(state, unit), period = 1 << (unit * MODULES / UNITS);
{% for gate in range(GATES) %}
            const float a{{ gate }} = ELEMENT(input_sums, SUMS, step, {{ gate }} * UNITS + unit);
            const float b{{ gate }} = STAGED(state_sums, {{ gate }} * UNITS + unit)
                + (BIASED ? AT(bias, member)[{{ gate }} * UNITS + unit] : 0.0f);
{% endfor %}
{% if cell.has_memory %}
            const float c = ELEMENT(memories, UNITS, step, unit);
{% endif %}
{% for name, formula in cell.forward %}
            const float {{ name }} = {{ formula.c() }};
{% endfor %}
            ELEMENT(states, UNITS, step + 1, unit) = STAGED(state, unit) = next_h;
{% if cell.has_memory %}
            ELEMENT(memories, UNITS, step + 1, unit) = next_c;
{% endif %}
{% for name in cell.saves %}
            ELEMENT(saved, {{ loop.length }} * UNITS, step, {{ loop.index0 }} * UNITS + unit) =
                {{ name }};
{% endfor %}
        }
    }
}
