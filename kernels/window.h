// A window's tap joins a position of the large map to one of the small map. Each macro gives the
// position at the other end, or -1 where there is none. AXIS is Y or X.

#define INSIDE(at, size) ((at) >= 0 && (at) < (size) ? (at) : -1)
#define TO_LARGE(AXIS, small, tap) \
    INSIDE((small) * STRIDE_##AXIS + (tap) - PADDING_##AXIS, LARGE_##AXIS)
#define TO_SMALL(AXIS, large, tap)                                \
    (((large) + PADDING_##AXIS - (tap)) % STRIDE_##AXIS ? -1      \
         : INSIDE(((large) + PADDING_##AXIS - (tap)) / STRIDE_##AXIS, SMALL_##AXIS))
#define LARGE_OFFSET(block, channel, y, x) \
    OFFSET(block, LARGE_CHANNELS * LARGE_Y * LARGE_X, ((channel) * LARGE_Y + (y)) * LARGE_X + (x))
#define SMALL_OFFSET(block, channel, y, x) \
    OFFSET(block, SMALL_CHANNELS * SMALL_Y * SMALL_X, ((channel) * SMALL_Y + (y)) * SMALL_X + (x))
