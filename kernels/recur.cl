// A recurrent layer's whole forward pass. `states` and `memories` have a step more than the
// sequence: the first is where it starts from. Weights are [UNITS, GATES, UNITS].
{% include "recur.h" %}

KERNEL void recur(int steps, int blocks, IN(input_sums), IN(weights), IN(bias), OUT(state_sums),
                  OUT(states), OUT(memories), OUT(saved)) {
    const int member = GROUP / blocks, block = GROUP % blocks;
    for (int step = 0; step < steps; ++step) {
        add_product(PLACE(state_sums, SUMS, 0, 0), false, PLACE(states, UNITS, step, 0),
                    AT(weights, member), UNITS, SUMS, SUMS, 1);
        MEET();
        KEEP_LOOP for (int unit = TEAM; unit < UNITS; unit += TEAMS) {
            const vec h = load(PLACE(states, UNITS, step, unit)), period = PERIOD(unit);
{% for gate in range(GATES) %}
            const vec a{{ gate }} = load(PLACE(input_sums, SUMS, step, {{ gate }} * UNITS + unit));
            const vec b{{ gate }} = load(PLACE(state_sums, SUMS, 0, {{ gate }} * UNITS + unit))
                + (BIASED ? AT(bias, member)[{{ gate }} * UNITS + unit] : 0.0f);
{% endfor %}
{% if cell.has_memory %}
            const vec c = load(PLACE(memories, UNITS, step, unit));
{% endif %}
{% for name, formula in cell.forward %}
            const vec {{ name }} = {{ formula.c() }};
{% endfor %}
            store(PLACE(states, UNITS, step + 1, unit), next_h);
{% if cell.has_memory %}
            store(PLACE(memories, UNITS, step + 1, unit), next_c);
{% endif %}
{% for name in cell.saves %}
            store(PLACE(saved, {{ loop.length }} * UNITS, step, {{ loop.index0 }} * UNITS + unit),
                  {{ name }});
{% endfor %}
        }
        MEET();
    }
}
