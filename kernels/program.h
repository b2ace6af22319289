{% for name, value in defines.items() %}
#define {{ name }} {{ value }}
{% endfor %}
{% for file in files %}
{% include file %}
{% endfor %}
