// A team ends the epoch of one member of a layered population. Its lanes lie across the weights,
// and all hold the member's status.
{% from "parameters.h" import restart_parameters %}
{% include "descent.h" %}

#define READ(array) load_first(AT(array, member) + at, size - at)
#define WRITE(array, value) store_first(AT(array, member) + at, value, size - at)
#define PENALISED(w) (LANE_NUMBERS + (uint)at < (uint)decayed ? w : splat(0.0f))

KERNEL void descend(int items, int size, int decayed, int beginning, OUT(status), IN(cost),
                    IN(gradient), OUT(weights), OUT(best), OUT(steps), OUT(signs),
                    {{ restart_parameters }}) {
    USES_LANE_SUM
    FOR_ITEMS(member) {
        vec now[STATUS_FIELDS], squares = splat(0.0f), better, undoing;
        UNROLL for (int field = 0; field < STATUS_FIELDS; ++field)
            now[field] = splat(AT(status, member)[field]);
        for (int at = 0; at < size && beginning && first_lane(now[EPOCH]) == 0.0f; at += LANES) {
            WRITE(weights, READ(best));
            WRITE(steps, splat(first_step));
            WRITE(signs, splat(0.0f));
        }
        for (int at = 0; at < decayed && !beginning; at += LANES) {
            const vec w = READ(weights);
            squares += PENALISED(w * w);
        }
        const vec error = AT(cost, member)[0] * now[SCALE] + 0.5f * now[DECAY] * lane_sum(squares);
        JUDGE(now, error, better, undoing);
        for (int at = 0; at < size && !beginning; at += LANES) {
            const vec w = READ(weights);
            const vec g = READ(gradient) * now[SCALE] + now[DECAY] * PENALISED(w);
            vec step = READ(steps), sign = READ(signs);
            if (first_lane(better) != 0.0f) WRITE(best, w);
            WRITE(weights, w + rprop_move(g, &step, &sign, undoing, RPROP_VALUES));
            WRITE(steps, step);
            WRITE(signs, sign);
        }
        if (IS_FIRST_LANE && !beginning)
            UNROLL for (int field = 0; field < STATUS_FIELDS; ++field)
                AT(status, member)[field] = first_lane(now[field]);
    }
}
