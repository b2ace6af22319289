// One lane moves the clock on to the next batch.
{% include "random.h" %}
{% include "clock.h" %}

KERNEL void tick(int items, ARRAY(uint, clock)) {
    if (!IS_FIRST_LANE) return;
    const uint done = TIME(STEP), steps = TIME(EPOCH_STEPS);
    const wide batch = done % steps, rows = TIME(ROWS);
    TIME(FIRST) = batch * rows / steps;
    TIME(COUNT) = (batch + 1) * rows / steps - TIME(FIRST);
    TIME(EPOCH_KEY) = fold(TIME(SEED_KEY), done / steps);
    TIME(STEP) = done + 1;
}
