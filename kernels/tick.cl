// One lane moves the clock on to the next batch.
{% include "random.h" %}
{% include "clock.h" %}
{% include "batch.h" %}

KERNEL void tick(int items, ARRAY(uint, clock)) {
    if (IS_FIRST_LANE)
        set_clock(AT(clock, 0), batch_after(AT(clock, 0), TIME(STEP)), TIME(STEP) + 1);
}
