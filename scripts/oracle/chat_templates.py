"""Records how transformers renders Jinja snippets, and chats in the templates of tests/fixtures/templates.

python scripts/oracle/chat_templates.py      (from the root of the checkout, with transformers 5)
"""

import json
from pathlib import Path

from transformers import AutoTokenizer

FOLDER = Path("tests/fixtures/templates")
VARIABLES = {"data": {"b": [1, 2.5, 1e-7, None, True], "a": {"é<'\"": "語🙂\n\x7f"}, "none": [], "c": {}}}
SNIPPETS = [
    "{{ '--a--'.strip('-') }}|{{ '--a--'.lstrip('-') }}|{{ '-+a+-'.rstrip('+-') }}|{{ 'xax' | trim('x') }}",
    "{{ ' a  b '.split() }}{{ 'a,b,c'.split(',', 1) }}{{ 'a,b,c'.rsplit(',', 1) }}{{ 'a\nb'.splitlines() }}",
    "{{ 'a=b=c'.partition('=') }}{{ 'a=b=c'.rpartition('=') }}{{ 'ab'.removeprefix('a') }}{{ 'ab'.removesuffix('b') }}",
    "{{ '語ab'.find('b') }}{{ 'aba'.rindex('a') }}{{ 'aaa'.replace('a', 'b', 2) }}{{ 'ab'.startswith(('x', 'a')) }}",
    "{{ 'ab cd'.title() }}{{ 'aB'.capitalize() }}{{ '-'.join(['a', 'b']) }}{{ '{}:{}'.format(1, 'a') }}{{ '語ab'[::-1] }}",
    "{{ data | tojson }}",
    "{{ data | tojson(indent=2, sort_keys=true) }}",
    "{{ data | tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{{ data.b[3:] }}{{ data.get('z') }}{{ data.keys() | list }}{{ data.b.index(2.5) }}{{ 7 / 2 }}{{ 7 // 2 }}",
    "{% for x in ['', {}, [], none, 1] %}{{ x is iterable }}{{ x is sequence }}{{ x is mapping }} {% endfor %}",
    "  {% if true %}\n  a\n  {% endif %}\r\n  {# note #}\nb\n",
    "{% generation %}a{% endgeneration %} {%- generation -%} b {%- endgeneration %}",
    "{% set n = namespace(sum=0) %}{% for i in range(9) %}{% if i > 3 %}{% break %}{% endif %}"
    "{% set n.sum = n.sum + i %}{% endfor %}{{ n.sum }}",
    "{{ tools }}{{ documents }}{{ missing }}{{ pad_token is defined }}{{ bos_token }}{{ add_generation_prompt }}",
]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Wéather", "parameters": PARAMETERS}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
ASK = {"role": "user", "content": " Rain? "}
CHATS = [
    ([{"role": "system", "content": "Be brief."}, ASK], {"template": {"enable_thinking": False}}),
    ([ASK, {"role": "assistant", "content": "Well, "}], {"continueLast": True}),
    (
        [
            ASK,
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call00001", "content": "wet"},
        ],
        {"tools": TOOLS},
    ),
]

tokenizer = AutoTokenizer.from_pretrained("tests/fixtures/tiny/llama3")


def render(source, messages, options):
    continues = options.get("continueLast", False)
    return tokenizer.apply_chat_template(
        messages,
        chat_template=source,
        tools=options.get("tools"),
        tokenize=False,
        add_generation_prompt=not continues,
        continue_final_message=continues,
        **options.get("template", {}),
    )


expected = {
    "variables": VARIABLES,
    "snippets": {source: render(source, [ASK], {"template": VARIABLES}) for source in SNIPPETS},
    "chats": [
        {
            "messages": messages,
            "options": options,
            "texts": {path.stem: render(path.read_text(), messages, options) for path in sorted(FOLDER.glob("*.jinja"))},
        }
        for messages, options in CHATS
    ],
}
(FOLDER / "expected.json").write_text(json.dumps(expected, indent=2, ensure_ascii=False) + "\n")
