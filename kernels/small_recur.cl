// A small recurrent layer's whole forward pass, from its input to its output: every step's state
// if SEQUENCES, and else the state at each row's length. See small_recur.h.
{% from "small_recur.h" import definitions, step_sums, cell_forward with context %}
{{ definitions() }}

KERNEL void small_recur(int steps, int blocks, IN(input), IN(input_weights), IN(bias),
                        IN(state_weights), IN(state_bias), IN(lengths), OUT(states), OUT(memories),
                        OUT(output)) {
    const int member = GROUP / blocks, block = GROUP % blocks;
    const vec length = load(AT(lengths, 0) + OFFSET(block, 1, 0));
    vec input_sums[SUMS], state_sums[SUMS];
    for (int step = 0; step < steps; ++step) {
{{ step_sums() }}
        KEEP_LOOP for (int first = 0; first < UNITS; first += GROUPED) {
{{ cell_forward(cell) }}
            UNROLL for (int u = 0; u < GROUPED; ++u) {
                store(PLACE(states, UNITS, step + 1, first + u), next_h[u]);
{% if cell.has_memory %}
                store(PLACE(memories, UNITS, step + 1, first + u), next_c[u]);
{% endif %}
                GLOBAL float *to = PLACE(output, UNITS, SEQUENCES ? step : 0, first + u);
                const vec before = step ? load(to) : splat(0.0f);
                store(to, SEQUENCES ? next_h[u] : length == step + 1.0f ? next_h[u] : before);
            }
        }
    }
}
