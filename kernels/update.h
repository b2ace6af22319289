{# An optimiser's step, in the pieces that the kernels which take one share. They are not C
   macros, since a rule's fragments have several lines. #}
{% macro functions() %}
{% include "clock.h" %}
{% include "rprop.h" %}

FUNCTION float scheduled(float progress) {
    const vec p = splat(progress);
    return first_lane({{ schedule.c() }});
}

// pow is slow beside a tiny net's step, and a power below e^-18 is lost in rounding.
FUNCTION float bias_correction(float beta, float step) {
    return step * (1.0f - beta) > 18.0f ? 1.0f : 1.0f - pow(beta, step);
}
{% endmacro %}

{# settings: [members, 2], the learning rate and the weight decay. #}
{% macro parameters() %}
    int decayed, float rate_factor, ARRAY(const uint, clock), IN(settings), IN(errors), OUT(weights)
{% for name in rule.state %}
    , OUT({{ name }}_array)
{% endfor %}
{% if rule.momentum_field %}
    , IN(momenta)
{% endif %}
{% for name, value in rule.arguments().items() %}
    , {{ "float" if value is float else "int" }} {{ name }}
{% endfor %}
{% endmacro %}

{# For the step that was `ago` steps before the clock's. #}
{% macro read_clock(ago="0") %}
    // The rule counts all the steps of its state, and the schedule only those of this run.
    const float step = TIME(STEP) - ({{ ago }}) + TIME(EARLIER_STEPS);
    const float done = TIME(STEP) - ({{ ago }}) - TIME(SCHEDULE_START);
    const float progress = (done - 1.0f) / fmax(TIME(TOTAL_STEPS) - 1.0f, 1.0f);
    const float schedule = scheduled(progress < 1.0f ? progress : 1.0f);
{% endmacro %}

{% macro read_momentum() %}
{% if rule.momentum_field %}
        const float {{ rule.momentum_field }} = AT(momenta, member)[0];
{% endif %}
{% endmacro %}

{% macro begin_member() %}
        {{ read_momentum() }}
        const float rate = AT(settings, member)[0] * rate_factor * schedule;
        const float decay = AT(settings, member)[1];
        {{ rule.prelude }}
{% endmacro %}

{# Moves `w` and its state by the gradient `g`. `decays` says which lanes take weight decay. #}
{% macro apply(decays) %}
            const vec pull = {{ decays }} ? decay * w : splat(0.0f);
            {{ "w -= rate * pull;" if rule.decoupled else "g += pull;" }}
            {{ rule.fragment }}
{% endmacro %}

{# The same for `count` weights from `at`, a vector at most. #}
{% macro move(decays) %}
            vec w = load_first(AT(weights, member) + at, count);
{% for name in rule.state %}
            vec {{ name }} = load_first(AT({{ name }}_array, member) + at, count);
{% endfor %}
            {{ apply(decays) }}
{% for name in rule.state %}
            store_first(AT({{ name }}_array, member) + at, {{ name }}, count);
{% endfor %}
            store_first(AT(weights, member) + at, w, count);
{% endmacro %}
