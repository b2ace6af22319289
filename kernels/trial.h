// What a member knows of its last trial step; accel/optim/trials.py explains the fields.
{% include "descent.h" %}

enum { ACCEPTED, GAIN, LOSS, STEPS_TAKEN };
#define STATUS(field) AT(status, member)[field]
#define TRIAL(field) AT(trial, member)[field]
// For kernels whose lanes lie across `size` weights, `at` being the first lane's.
#define FOR_WEIGHTS for (int at = 0; at < size; at += LANES)
#define READ(values) load_first((values) + at, size - at)
#define WRITE(values, value) store_first((values) + at, value, size - at)
