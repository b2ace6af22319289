// Many launches, many times over, as one launch on a CPU; accel/backends/chain.py says why.
//
// Each work-group is a worker. It goes through the phases in order, and in each it claims pieces
// (what were the launch's work-groups): its own share first, whose data is still in its cache,
// and then what the others have left. It waits only for pieces that a running worker has claimed,
// so the workers need not run at the same time.
{% for name, value in defines.items() %}
#define {{ name }} {{ value }}
{% endfor %}
{% for header in headers %}
{% include header %}
{% endfor %}
#undef GROUP
#undef GROUPS
#undef THREAD
#define GROUP piece_number
#define GROUPS piece_count
#define THREAD 0

{% for part in parts %}
{% for name in part.names %}
#define {{ name }} {{ name }}_in_{{ part.name }}
{% endfor %}
{{ part.source }}
{% for name in part.names + part.macros %}
#undef {{ name }}
{% endfor %}
{% endfor %}

// Counters that different workers write lie in different cache lines.
#define COUNTER(index) (counters + 16 * (index))

// phases: for each, its part, its pieces, its first piece's counter, and its arguments.
// counters: the pieces done in all; then for each piece, how many times it has been claimed.
KERNEL void chain(int times, int count, int width, GLOBAL const wide *phases,
                  volatile GLOBAL int *counters
{% for index in range(buffers) %}
                  , GLOBAL void *buffer{{ index }}
{% endfor %}
) {
    GLOBAL void *buffers[] = { {% for index in range(buffers) %}buffer{{ index }}, {% endfor %}};
    const int worker = get_group_id(0), workers = get_num_groups(0);
    int due = 0;
    for (int time = 0; time < times; ++time)
        for (GLOBAL const wide *phase = phases; phase < phases + count * width; phase += width) {
            while (*COUNTER(0) < due) {}
            const int pieces = phase[1];
            const int own = CEIL_DIV(pieces * worker, workers);
            const int share = CEIL_DIV(pieces * (worker + 1), workers) - own;
            int done = 0;
            for (int turn = 0; turn < pieces; ++turn) {
                // Others' shares are taken from their far ends.
                const int piece =
                    turn < share ? own + turn : (own + pieces + share - 1 - turn) % pieces;
                volatile GLOBAL int *claims = COUNTER(phase[2] + piece);
                if (*claims != time || atomic_cmpxchg(claims, time, time + 1) != time) continue;
                GLOBAL const wide *a = phase + 3;
                switch ((int)phase[0]) {
{% for part in parts %}
                case {{ loop.index0 }}:
                    {{ part.name }}(piece, pieces, {{ part.arguments | join(", ") }});
                    break;
{% endfor %}
                }
                ++done;
            }
            if (done) atomic_add(COUNTER(0), done);
            due += pieces;
        }
}
