import tracemalloc

import pytest

from streamtok.errors import UsageError
from streamtok.rows.conversation import BadConversation
from streamtok.rows.template import ChatTemplate, RunawayTemplate
from streamtok.rows.turns import Turns

MESSAGES = [{"role": "user", "content": "a <b> é", "items": 1}, {"role": "assistant", "content": " c\nd "}]
DOUBLING = "{%% set n = namespace(v=%s) %%}{%% for _ in range(99) %%}{%% set n.v = %s %%}{%% endfor %%}{{ n.v }}"
RUNAWAYS = [
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
    "{% set all %}{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}{% endset %}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    "{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('x') }}",
    DOUBLING % ("'x'", "n.v + n.v"),
    DOUBLING % ("['x']", "[n.v, n.v]"),
    DOUBLING % ("3", "n.v * n.v"),
    "{{ 'x' * 10**9 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{{ 'x' | center(10**9) }}",
    "{{ 'x'.ljust(10**9) }}",
    "{{ 'x\\ny' | indent(10**9) }}",
    "{{ '%999999999s' % 'x' }}",
    "{{ '{:999999999}'.format('x') }}",
    "{{ ('x' * 30000).replace('x', 'y' * 30000) }}",
    "{{ range(30000) | join('y' * 30000) }}",
]
ORDINARY = [
    "  {% for m in messages %}\n  {{ m.role | upper }}{{ m.absent }}{{ m['items'] }}\n  {% break %}\n{% endfor %}\n",
    "{{ messages | tojson }}{{ messages[0] | tojson(indent=2) }}{{ tools is none }}{{ bos_token }}",
    "{% set n = namespace(s='') %}{% for m in messages if m.content %}{% set n.s = n.s ~ loop.length %}{% endfor %}"
    "{{ n.s }}{% for k, v in messages[1].items() %}{{ '%s=%r' % (k, v) }}{{ '{}!'.format(k) }}{% endfor %}",
    "{{ messages | map(attribute='content') | map('trim') | join(', ') | replace('c', 'cc') | indent(2) }}{{ 7 % 4 }}",
    "{% macro show(m) %}<{{ m.content.strip() }}{{ 2 ** 3 * '-' }}>{% endmacro %}{{ show(messages[-1]) | length }}",
]


def test_templates_render_as_in_transformers():
    reference = pytest.importorskip("transformers.utils.chat_template_utils")
    for source in ORDINARY:
        (expected,), _ = reference.render_jinja_template([MESSAGES], chat_template=source, bos_token="<s>")
        assert ChatTemplate(source, {"bos_token": "<s>"}).render(MESSAGES) == expected


@pytest.mark.parametrize("source", RUNAWAYS)
def test_a_runaway_template_is_refused_at_the_start_in_little_memory(source):
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="without end"):
            Turns(ChatTemplate(source, {}), [], "")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_the_limits_grow_with_the_conversation():
    template = ChatTemplate("{% for m in messages %}{% set s = m.content ~ '.' %}{{ s * m.times }}{% endfor %}", {})
    assert len(template.render([{"content": "x" * (3 << 20), "times": 1}])) == (3 << 20) + 1
    with pytest.raises(RunawayTemplate):
        template.render([{"content": "x" * (3 << 20), "times": 9}])


def test_a_template_sees_a_fixed_date_and_has_no_randomness():
    assert ChatTemplate("{{ strftime_now('%d %b %Y') }}", {}).render(MESSAGES) == "26 Jul 2024"
    with pytest.raises(UsageError, match="random"):
        ChatTemplate("{{ messages | random }}", {})


def test_a_template_cannot_reach_pythons_internals():
    with pytest.raises(BadConversation, match="unsafe"):
        ChatTemplate("{{ messages[0].__class__.__name__ }}", {}).render(MESSAGES)
