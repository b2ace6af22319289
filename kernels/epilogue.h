// What a kernel does with a sum before it stores it, at `offset` of its output tensor.
// Forwards it applies the layer's function. Backwards it adds to a gradient already there, and
// multiplies by the derivative that the function before had at its `values`.

FUNCTION vec finished(vec x, vec before, vec y) {
    if (ACCUMULATE) x += before;
{% if derivative %}
    x *= {{ derivative }};
{% endif %}
    return {{ function }};
}

#define HAS_DERIVATIVE {{ 1 if derivative else 0 }}
#define FINISH(output, values, offset, sum)                                                    \
    store(output + (offset), finished(sum, ACCUMULATE ? load(output + (offset)) : splat(0.0f), \
                                      HAS_DERIVATIVE ? load(values + (offset)) : splat(0.0f)))
