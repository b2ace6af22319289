// What the fused kernels share. The members' arrays are tensors, with a member for each row.
// `table` holds the data: each row's inputs, targets, weight and fold, in rows of COLUMNS.
// `orders` says what this launch does: its epochs, and the rows from and up to which it sums. A
// launch that stops short of the last row leaves its sums in `totals` for the next.
{% include "descent.h" %}

#define COLUMNS (INPUTS + OUTPUTS + 2)
#define TAKE_ORDERS \
    const int epochs = AT(orders, 0)[0], first_row = AT(orders, 0)[1], end_row = AT(orders, 0)[2];
#define EACH(index, count) UNROLL for (int index = 0; index < (count); ++index)
#define FOR_ROWS EACH(r, TILE)
#define INPUT(neuron, r) row[(r) * COLUMNS + (neuron)]
#define ROW_TARGET(o, r) splat(INPUT(INPUTS + (o), r))
#define ROW_WEIGHT(r) \
    (now[FOLD] == INPUT(COLUMNS - 1, r) ? splat(0.0f) : splat(INPUT(COLUMNS - 2, r)))
