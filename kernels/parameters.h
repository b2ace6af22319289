{# Runs of parameters that several kernels share. They are not C macros, since launches are bound
   to the names that accel/backends/signature.py reads in a kernel's signature. #}
{% set rprop_parameters -%}
float grow, float shrink, float least_step, float most_step, int forgets
{%- endset %}
{% set restart_parameters -%}
{{ rprop_parameters }},
    int undoes, float first_step, float most_epochs, float patience, float tolerance, float target
{%- endset %}
{% set population_parameters -%}
int rows, ARRAY(const int, orders), IN(table), OUT(status), OUT(totals),
    OUT(weights), OUT(best), OUT(steps), OUT(signs)
{%- endset %}
