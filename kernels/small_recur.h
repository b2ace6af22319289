{# What both directions of a small recurrent layer share on a CPU. A team takes one block of rows of
   one member through all the steps. Only the states go to memory: the gates stay in the team's own
   arrays, and the backward pass computes them again. Weights are [inputs, GATES, UNITS]. #}
{% macro definitions() %}
#define SUMS (GATES * UNITS)
// A tensor's `feature`, at a step of this team's rows.
#define PLACE(tensor, features, step, feature) \
    (AT(tensor, member) + OFFSET((step) * blocks + block, features, feature))

// sums[o] = bias[o] + the sum over i of weights[i, o] * from[i].
FUNCTION void gate_sums(vec *sums, bool biased, GLOBAL const float *bias,
                        GLOBAL const float *weights, GLOBAL const float *from, int inputs) {
    KEEP_LOOP for (int tile_start = 0; tile_start < SUMS; tile_start += SUM_TILE) {
        const int first = min(tile_start, SUMS - SUM_TILE);
        vec tile[SUM_TILE];
        UNROLL for (int o = 0; o < SUM_TILE; ++o) tile[o] = splat(biased ? bias[first + o] : 0.0f);
        GLOBAL const float *w = weights + first;
        KEEP_LOOP for (int i = 0; i < inputs; ++i, w += SUMS)
            UNROLL for (int o = 0; o < SUM_TILE; ++o) tile[o] += w[o] * load(from + i * LANES);
        UNROLL for (int o = 0; o < SUM_TILE; ++o) sums[first + o] = tile[o];
    }
}
{% endmacro %}

{% macro step_sums() %}
        gate_sums(input_sums, true, AT(bias, member), AT(input_weights, member),
                  PLACE(input, INPUTS, step, 0), INPUTS);
        gate_sums(state_sums, BIASED, AT(state_bias, member), AT(state_weights, member),
                  PLACE(states, UNITS, step, 0), UNITS);
{% endmacro %}

{# Declares the cell's values for GROUPED units from `first`, as arrays over `u`. Each formula is
   taken for all of them in turn, so that their long chains of operations overlap. #}
{% macro cell_values(formulas) %}
{% for name, formula in formulas %}
            vec {{ name }}[GROUPED];
            UNROLL for (int u = 0; u < GROUPED; ++u)
                {{ name }}[u] = {{ formula.c(variable="{}[u]") }};
{% endfor %}
{% endmacro %}

{% macro cell_forward(cell) %}
            vec h[GROUPED], c[GROUPED], period[GROUPED];
{% for gate in range(GATES) %}
            const vec *a{{ gate }} = input_sums + {{ gate }} * UNITS + first;
            const vec *b{{ gate }} = state_sums + {{ gate }} * UNITS + first;
{% endfor %}
            UNROLL for (int u = 0; u < GROUPED; ++u) {
                h[u] = load(PLACE(states, UNITS, step, first + u));
                c[u] = load(PLACE(memories, UNITS, step, first + u));
                period[u] = splat((float)(1 << ((first + u) * MODULES / UNITS)));
            }
{{ cell_values(cell.forward) }}
{% endmacro %}
