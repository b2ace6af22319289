// The fields of the clock that change with each step.

typedef struct {
    uint first, count, epoch_key;
} Batch;

// The batch that comes after `done` steps.
FUNCTION Batch batch_after(GLOBAL const uint *time, uint done) {
    const uint steps = time[CLOCK_EPOCH_STEPS];
    const wide number = done % steps, rows = time[CLOCK_ROWS];
    Batch batch;
    batch.first = number * rows / steps;
    batch.count = (number + 1) * rows / steps - batch.first;
    batch.epoch_key = fold(time[CLOCK_SEED_KEY], done / steps);
    return batch;
}

FUNCTION void set_clock(GLOBAL uint *time, Batch batch, uint step) {
    time[CLOCK_STEP] = step;
    time[CLOCK_FIRST] = batch.first;
    time[CLOCK_COUNT] = batch.count;
    time[CLOCK_EPOCH_KEY] = batch.epoch_key;
}
