// One Rprop step for one weight of each lane; accel/ops/rprop.py gives the four variants.
// `sign` keeps the sign of the last gradient, since a product of two small ones underflows.

#ifndef RPROP_H
#define RPROP_H

#define RPROP_SETTINGS float grow, float shrink, float least_step, float most_step, int forgets
#define RPROP_VALUES grow, shrink, least_step, most_step, forgets

// `undoing` is 1 in the lanes that take back their last step on a flip, else 0.
FUNCTION vec rprop_move(vec gradient, vec *step, vec *sign, vec undoing, RPROP_SETTINGS) {
    const vec now = fn_sign(gradient), agreement = now * *sign, before = *step;
    const vec factor =
        agreement > 0.0f ? splat(grow) : agreement < 0.0f ? splat(shrink) : splat(1.0f);
    *step = fn_min(fn_max(before * factor, splat(least_step)), splat(most_step));
    *sign = forgets ? (agreement < 0.0f ? splat(0.0f) : now) : now;
    return (agreement < 0.0f ? -now * before * undoing : splat(0.0f)) - *sign * *step;
}

#endif
