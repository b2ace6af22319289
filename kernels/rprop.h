// One Rprop step for one weight of each lane; accel/optim/rprop.py gives the four variants.
// `sign` keeps the sign of the last gradient, since a product of two small ones underflows.
{% from "parameters.h" import rprop_parameters %}

#ifndef RPROP_H
#define RPROP_H

#define RPROP_VALUES grow, shrink, least_step, most_step, forgets

// `undoing` is 1 in the lanes that take back their last step on a flip, else 0.
FUNCTION vec rprop_move(vec gradient, vec *step, vec *sign, vec undoing, {{ rprop_parameters }}) {
    const vec now = fn_sign(gradient), agreement = now * *sign, before = *step;
    const vec factor =
        agreement > 0.0f ? splat(grow) : agreement < 0.0f ? splat(shrink) : splat(1.0f);
    *step = fn_min(fn_max(before * factor, splat(least_step)), splat(most_step));
    *sign = forgets ? (agreement < 0.0f ? splat(0.0f) : now) : now;
    return (agreement < 0.0f ? -now * before * undoing : splat(0.0f)) - *sign * *step;
}

#endif
