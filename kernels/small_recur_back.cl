// A small recurrent layer's whole backward pass; see small_recur.h. The gradients at the gates are
// kept for CHUNK steps, and then go into this block's partial sums of the parameters' gradients.
{% from "small_recur.h" import definitions, step_sums, cell_forward, cell_values with context %}
{{ definitions() }}
#define CHUNK 24
#define PITCH (CEIL_DIV(SUMS, LANES) * LANES + 1)

// gradient[i, o] += the sum over `count` steps and the lanes of from[step, i] * deltas[step, o].
// Without `from`, its one input is 1.
static WHOLE_VECTORS void add_gradient(GLOBAL float *gradient, bool adding, const vec *deltas,
                                       int count, GLOBAL const float *from, int inputs,
                                       wide step_stride) {
    KEEP_LOOP for (int first = 0; first < SUMS; first += LANES)
        KEEP_LOOP for (int i = 0; i < inputs; ++i) {
            vec sums[LANES];
            UNROLL FOR_LANES(o) sums[o] = splat(0.0f);
            KEEP_LOOP for (int step = 0; step < count; ++step) {
                const vec x = from ? load(from + step * step_stride + i * LANES) : splat(1.0f);
                UNROLL FOR_LANES(o) sums[o] += x * deltas[step * PITCH + first + o];
            }
            GLOBAL float *to = gradient + i * SUMS + first;
            const vec before = adding ? load_first(to, SUMS - first) : splat(0.0f);
            store_first(to, before + lane_sums(sums), SUMS - first);
        }
}

KERNEL void small_recur_back(int steps, int blocks, int rows, int truncate, IN(input),
                             IN(input_weights), IN(bias), IN(state_weights), IN(state_bias),
                             IN(lengths), IN(states), IN(memories), IN(delta), OUT(input_deltas),
                             OUT(input_gradient), OUT(bias_gradient), OUT(state_gradient),
                             OUT(state_bias_gradient)) {
    const int member = GROUP / blocks, block = GROUP % blocks;
    const vec length = load(AT(lengths, 0) + OFFSET(block, 1, 0));
    vec input_sums[SUMS], state_sums[SUMS], to_h[UNITS], to_c[UNITS];
    // The gradients at the input's and at the state's sums, which for most cells are the same.
    vec at_inputs[CHUNK * PITCH], apart[BIASED ? CHUNK * PITCH : 1];
    vec *const at_states = BIASED ? apart : at_inputs;
    for (int step = steps - 1; step >= 0; --step) {
        if ((steps - 1 - step) % truncate == 0)
            KEEP_LOOP for (int u = 0; u < UNITS; ++u) to_h[u] = to_c[u] = splat(0.0f);
{{ step_sums() }}
        vec *const das = at_inputs + step % CHUNK * PITCH;
        vec *const dbs = at_states + step % CHUNK * PITCH;
        KEEP_LOOP for (int first = 0; first < UNITS; first += GROUPED) {
{{ cell_forward(cell) }}
            vec dh[GROUPED];
            const vec *dc = to_c + first;
            UNROLL for (int u = 0; u < GROUPED; ++u) {
                vec above = load(PLACE(delta, UNITS, SEQUENCES ? step : 0, first + u));
                if (!SEQUENCES) above = length == step + 1.0f ? above : splat(0.0f);
                dh[u] = to_h[first + u] + (ROW_NUMBERS(block) < (uint)rows ? above : splat(0.0f));
            }
{{ cell_values(cell.backward) }}
            UNROLL for (int u = 0; u < GROUPED; ++u) {
                to_h[first + u] = back_h[u];
{% if cell.has_memory %}
                to_c[first + u] = back_c[u];
{% endif %}
{% for gate in range(GATES) %}
                das[{{ gate }} * UNITS + first + u] = da{{ gate }}[u];
{% if cell.sums_differ %}
                dbs[{{ gate }} * UNITS + first + u] = db{{ gate }}[u];
{% endif %}
{% endfor %}
            }
        }
        KEEP_LOOP for (int o = 0; o < SUMS && KEEPS_DELTAS; ++o)
            store(PLACE(input_deltas, SUMS, step, o), das[o]);
        // The last tile overlaps its neighbour, and stores only its own units.
        KEEP_LOOP for (int tile_start = 0; tile_start < UNITS; tile_start += UNIT_TILE) {
            const int first = min(tile_start, UNITS - UNIT_TILE);
            GLOBAL const float *w = AT(state_weights, member) + first * SUMS;
            vec tile[UNIT_TILE];
            UNROLL for (int u = 0; u < UNIT_TILE; ++u) tile[u] = to_h[first + u];
            KEEP_LOOP for (int o = 0; o < SUMS; ++o)
                UNROLL for (int u = 0; u < UNIT_TILE; ++u) tile[u] += w[u * SUMS + o] * dbs[o];
            UNROLL for (int u = 0; u < UNIT_TILE; ++u)
                if (first + u >= tile_start) to_h[first + u] = tile[u];
        }
        if (step % CHUNK) continue;

        const int count = min(CHUNK, steps - step);
        const bool adding = step + count < steps;
#define PARTIAL(gradient, inputs) (AT(gradient, member) + (wide)block * (inputs) * SUMS)
        add_gradient(PARTIAL(input_gradient, INPUTS), adding, at_inputs, count,
                     PLACE(input, INPUTS, step, 0), INPUTS, OFFSET(blocks, INPUTS, 0));
        add_gradient(PARTIAL(bias_gradient, 1), adding, at_inputs, count, 0, 1, 0);
        add_gradient(PARTIAL(state_gradient, UNITS), adding, at_states, count,
                     PLACE(states, UNITS, step, 0), UNITS, OFFSET(blocks, UNITS, 0));
        if (BIASED)
            add_gradient(PARTIAL(state_bias_gradient, 1), adding, at_states, count, 0, 1, 0);
    }
}
