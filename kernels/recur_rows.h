// What both directions through time share on a GPU. A work-group takes ROWS rows of one member
// through all the steps, with their states in local memory. In a step's product, a work-item has
// THREAD_SUMS of the GATES * UNITS sums. ON_CHIP, it keeps their weights in registers throughout.

#define SUMS (GATES * UNITS)
#define THREAD_SUMS CEIL_DIV(SUMS, GROUP_SIZE)
#define TAKE_ROWS                     \
    int number = GROUP;               \
    TAKE(part, number, LANES / ROWS); \
    TAKE(block, number, blocks);      \
    const int member = number, row = THREAD % ROWS, lane = part * ROWS + row
// A tensor's `feature`, at a step of this work-item's row.
#define ELEMENT(tensor, features, step, feature) \
    AT(tensor, member)[OFFSET((step) * blocks + block, features, feature) + lane]
// Arrays in local memory are [features, ROWS].
#define STAGED(array, feature) array[(feature) * ROWS + row]
#define FOR_THREAD_UNITS(unit) \
    KEEP_LOOP for (int unit = THREAD / ROWS; unit < UNITS; unit += GROUP_SIZE / ROWS)

// The including kernel defines WEIGHT(sum, i), the weight of a sum's i-th term.
#if ON_CHIP
#define LOAD_WEIGHTS                             \
    float held[THREAD_SUMS][UNITS];              \
    UNROLL for (int k = 0; k < THREAD_SUMS; ++k) \
        UNROLL for (int i = 0; i < UNITS; ++i)   \
            held[k][i] = WEIGHT(min(THREAD + k * GROUP_SIZE, SUMS - 1), i)
#define HELD(k, sum, i) held[k][i]
#define WEIGHT_LOOP UNROLL
#else
#define LOAD_WEIGHTS
#define HELD(k, sum, i) WEIGHT(sum, i)
#define WEIGHT_LOOP
#endif

// to[sum] = the sum over i of WEIGHT(sum, i) * from[i], for each row. `from` may depend on `sum`.
#define MULTIPLY(to, from)                                                    \
    WEIGHT_LOOP for (int k = 0; k < THREAD_SUMS; ++k) {                       \
        const int sum = THREAD + k * GROUP_SIZE;                              \
        if (sum >= SUMS) continue;                                            \
        float totals[ROWS] = {0.0f};                                          \
        WEIGHT_LOOP for (int i = 0; i < UNITS; ++i)                           \
            UNROLL for (int r = 0; r < ROWS; ++r)                             \
                totals[r] += HELD(k, sum, i) * (from)[i * ROWS + r];          \
        UNROLL for (int r = 0; r < ROWS; ++r) to[sum * ROWS + r] = totals[r]; \
    }
