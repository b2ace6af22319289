// One launch may do several independent jobs, since a small one costs a GPU little more than its
// launch. Each job has its own arguments, which end in its number, and takes the items from its
// `first` on.
{% macro of_job(pattern) -%}
({% for job in range(jobs - 1) %}job == {{ job }} ? {{ pattern.format(job) }} : {% endfor %}
{{- pattern.format(jobs - 1) }})
{%- endmacro %}
#define JOB_OF(item) (0{% for job in range(1, jobs) %} + ((item) >= first{{ job }}){% endfor %})
#define PICK(name) {{ of_job("name##{}") }}
#define PICK_AT(name, member) {{ of_job("AT(name##{}, member)") }}
