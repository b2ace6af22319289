// What a kernel does with a sum before it stores it, at `cell` of its output tensor.
// Forwards it applies the layer's function. Backwards it adds to a gradient already there, and
// multiplies by the slope that the function before had at its `values`.

FUNCTION vec finished(vec x, vec before, vec y) {
    if (ACCUMULATE) x += before;
{% if slope %}
    x *= {{ slope }};
{% endif %}
    return {{ function }};
}

#define SLOPED {{ 1 if slope else 0 }}
#define FINISH(output, values, cell, sum)                                        \
    store(output + (cell), finished(sum, ACCUMULATE ? load(output + (cell)) : splat(0.0f), \
                                    SLOPED ? load(values + (cell)) : splat(0.0f)))
