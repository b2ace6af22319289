    // The GPU shape of a matrix product: 256 work-items sum LEFT(a, k) * RIGHT(b, k) over k from
    // inner_start to inner_end, for a TILE x TILE square of (a, b), 4 x 4 each. Small tiles make
    // enough work-groups of a small product; their work-items then split k into SLICES.
#define SIDE (TILE / 4)
#define SLICES (256 / (SIDE * SIDE))
#define SLICE_DEPTH (TILE == 16 ? 8 : 16)
#define DEPTH (SLICE_DEPTH * SLICES)
#define PITCH (TILE + 4)
#define FETCHES (TILE * DEPTH / 256)
// Neighbouring work-items fetch neighbouring addresses, whichever way an operand runs.
#define OUTER(inwards, f) (inwards ? THREAD / DEPTH + 256 / DEPTH * (f) : THREAD % TILE)
#define INNER(inwards, f) (inwards ? THREAD % DEPTH : THREAD / TILE + 256 / TILE * (f))
#define FETCH(k)                                                                                   \
    UNROLL for (int f = 0; f < FETCHES; ++f) {                                                     \
        const int a = left_tile * TILE + OUTER(LEFT_RUNS_INWARDS, f);                              \
        const int b = right_tile * TILE + OUTER(RIGHT_RUNS_INWARDS, f);                            \
        const int ka = (k) + INNER(LEFT_RUNS_INWARDS, f), kb = (k) + INNER(RIGHT_RUNS_INWARDS, f); \
        next_left[f] = LEFT(a, ka);                                                                \
        next_right[f] = RIGHT(b, kb);                                                              \
    }
    LOCAL_ARRAY float staged[2 * DEPTH * PITCH > 4096 ? 2 * DEPTH * PITCH : 4096];
    LOCAL float *left = staged, *right = staged + DEPTH * PITCH;
    const int slice = THREAD / (SIDE * SIDE), a0 = THREAD / SIDE % SIDE * 4, b0 = THREAD % SIDE * 4;
    float sums[4][4] = { {0.0f} }, next_left[FETCHES], next_right[FETCHES];

    FETCH(inner_start)
    for (int k = inner_start; k < inner_end; k += DEPTH) {
        UNROLL for (int f = 0; f < FETCHES; ++f) {
            left[INNER(LEFT_RUNS_INWARDS, f) * PITCH + OUTER(LEFT_RUNS_INWARDS, f)] = next_left[f];
            right[INNER(RIGHT_RUNS_INWARDS, f) * PITCH + OUTER(RIGHT_RUNS_INWARDS, f)] =
                next_right[f];
        }
        BARRIER();
        // The next stage's loads are in flight while this one is multiplied.
        FETCH(k + DEPTH)
        for (int d = 0; d < SLICE_DEPTH; ++d) {
            const float4 p = *(LOCAL const float4 *)(left + (d * SLICES + slice) * PITCH + a0);
            const float4 q = *(LOCAL const float4 *)(right + (d * SLICES + slice) * PITCH + b0);
            const float ps[4] = {p.x, p.y, p.z, p.w}, qs[4] = {q.x, q.y, q.z, q.w};
            UNROLL for (int a = 0; a < 4; ++a)
                UNROLL for (int b = 0; b < 4; ++b) sums[a][b] += ps[a] * qs[b];
        }
        BARRIER();
    }
    UNROLL for (int a = 0; a < 4; ++a)
        UNROLL for (int b = 0; b < 4; ++b)
            staged[(slice * TILE + a0 + a) * TILE + b0 + b] = sums[a][b];
    BARRIER();
    for (int at = THREAD; at < TILE * TILE; at += 256)
        UNROLL for (int s = 1; s < SLICES; ++s) staged[at] += staged[s * TILE * TILE + at];

// Visits this work-item's share of the finished tile.
#define FOR_TILE(a, b, sum)                                            \
    float sum;                                                         \
    for (int at = THREAD, a, b; at < TILE * TILE && (sum = staged[at], \
         a = left_tile * TILE + at / TILE, b = right_tile * TILE + at % TILE, 1); at += 256)
