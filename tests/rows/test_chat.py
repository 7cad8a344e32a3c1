import json
import math
import shutil
from itertools import groupby

import pytest
import zstandard

import streamtok
from streamtok.errors import InputError, MismatchError, TryAgainError, UsageError
from streamtok.rows.turns import MOST_DERIVED_TURNS
from tests.rows.support import bare, converted, each, flat, path_of, token
from tests.support import engine, shard_bytes, shared_data, texts

EOT = "<|eot_id|>"
HEADED = (
    "{{ bos_token }}{% if tools %}tools: {{ tools | tojson }}<|eot_id|>{% endif %}"
    "{% for m in messages %}{{ m.role + ':\\n' }}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ '<|eot_id|>\\n' }}{% endfor %}"
)
PROMPTING = HEADED + "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
STYLES = {
    "with a prompt": PROMPTING,
    "with no prompt": HEADED,
    "always prompting": HEADED + "{{ 'assistant:\\n' }}",
    "with a last end token": PROMPTING + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
    "with a longer prompt": PROMPTING + "{% if add_generation_prompt %}<think>{% endif %}",
    "with marks": (
        "{{ bos_token }}{% for m in messages %}{{ m.role + ':\\n' }}{% if m.role == 'assistant' %}"
        "{%- generation %}{{ m.content }}<|eot_id|>{% endgeneration %}{% else %}{{ m.content }}<|eot_id|>{% endif %}"
        "{{ '\\n' }}{% endfor %}"
    ),
}
BRACKETED = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[ASK] {{ m.content }} [/ASK]"
    "{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)
FORGETFUL = PROMPTING.replace("{{ m.content }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}")


def talk(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]


def chat(folder, records, template=PROMPTING, name="llama3", **options):
    (folder / "template.jinja").write_text(template)
    records = [{"messages": record} if isinstance(record, list) else record for record in records]
    return converted(folder, records, name, chat_template=folder / "template.jinja", **options)


def trained(row, name="llama3"):
    """The text of each run of labels."""
    pairs = list(zip(row["input_ids"], row["labels"], strict=True))
    assert all(label in (id_, -100) for id_, label in pairs)
    runs = groupby(pairs, lambda pair: pair[1] != -100)
    return [engine(name).decode([id_ for id_, _ in run]) for learnt, run in runs if learnt]


def many(count):
    lines = [text.replace("<", "(") for text in texts(4 * count, words=12)]
    return [talk(*lines[4 * n : 4 * n + 2 + n % 2 * 2]) for n in range(count)]


@pytest.mark.parametrize("style", STYLES)
def test_labels_are_the_assistants_turns_with_their_end_of_turn_token(tmp_path, style):
    conversations = [talk("Hi", "é数🙂"), talk("Hi", "Hi", "Hi", "<b> Hi \t", "Unanswered"), talk("Hi", ""), *many(20)]
    conversations.append([{"role": "system", "content": "Be brief"}, *talk("", "assistant:")])
    rows, report = chat(tmp_path, conversations, STYLES[style], task_size=500)
    for row, messages in zip(rows, conversations, strict=True):
        assert trained(row) == [message["content"] + EOT for message in messages if message["role"] == "assistant"]
        assert row["input_ids"].count(token("<|begin_of_text|>", "llama3")) == 1
    assert report.counts["trained_tokens"] == sum(label != -100 for label in flat(rows, "labels"))
    assert "special_text_samples" not in report.counts


@pytest.mark.parametrize("name", ["sentencepiece", "sentencepiece-legacy", "unigram", "roberta"])
def test_labels_are_found_where_the_tokenizer_adds_and_drops_spaces(tmp_path, name):
    template = BRACKETED.replace("{{ bos_token }}", "")
    (row,), _ = chat(tmp_path, [talk("why ☃", "the river", "and  then", " 1984")], template, name)
    assert row["input_ids"] == bare("[ASK] why ☃ [/ASK] the river</s>[ASK] and  then [/ASK] 1984</s>", name)
    assert [text.strip() for text in trained(row, name)] == ["the river</s>", "1984</s>"]


def test_every_usual_shape_of_record_gives_the_same_row(tmp_path):
    user, assistant = talk("Why?", "So.")
    sharegpt = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]
    records = [{"messages": [user, assistant | {"tool_calls": None}], "tools": None}, {"conversations": sharegpt}]
    records += [{"prompt": "Why?", "completion": "So."}, {"prompt": [user], "completion": [assistant]}]
    rows, _ = chat(tmp_path, records)
    rows += chat(tmp_path, [{"a": {"b": json.dumps(sharegpt)}}], field="a.b")[0]
    assert each(rows) == [bare(f"<|begin_of_text|>user:\nWhy?{EOT}\nassistant:\nSo.{EOT}\n", "llama3")] * 5
    assert [trained(row) for row in rows] == [["So." + EOT]] * 5


@pytest.mark.parametrize("style", ["with a prompt", "with marks"])
def test_turns_in_a_prompt_are_not_trained_on(tmp_path, style):
    messages = talk("a", "b", "c", "d")
    (row,), _ = chat(tmp_path, [{"prompt": messages[:3], "completion": messages[3:]}], STYLES[style])
    assert trained(row) == ["d" + EOT]


@pytest.mark.parametrize("style", ["with a prompt", "with marks"])
def test_a_turn_of_weight_0_is_context_and_is_not_trained_on(tmp_path, style):
    messages = talk("a", "b", "c", "d")
    weighted = [messages[0], messages[1] | {"weight": 0}, messages[2], messages[3] | {"weight": 1}]
    rows, _ = chat(tmp_path, [messages, weighted], STYLES[style])
    assert rows[0]["input_ids"] == rows[1]["input_ids"]
    assert list(map(trained, rows)) == [["b" + EOT, "d" + EOT], ["d" + EOT]]


def test_a_system_field_opens_a_conversation_of_any_shape(tmp_path):
    user, assistant = talk("a", "b")
    records = [[{"role": "system", "content": "Be brief"}, user, assistant]]
    records += [{"system": "Be brief", "messages": [user, assistant]}]
    records += [{"system": "Be brief", "prompt": [user], "completion": [assistant]}]
    rows, _ = chat(tmp_path, records)
    rows += chat(tmp_path, [{"system": "Be brief", "turns": [user, assistant]}], field="turns")[0]
    assert each(rows, "labels") == [rows[0]["labels"]] * 4 and each(rows) == [rows[0]["input_ids"]] * 4


def test_a_mistyped_field_is_answered_with_the_fields_there_are(tmp_path):
    with pytest.raises(InputError, match=r'no field "mesages" \(it has "messages"\)'):
        chat(tmp_path, [talk("a", "b")], field="mesages")


def test_tools_are_rendered_and_calls_are_trained_on_but_not_their_results(tmp_path):
    tools, call = [{"name": "z<é>", "about": 1}], {"name": "z", "arguments": {}}
    messages = [*talk("Go"), {"role": "assistant", "tool_calls": [{"function": call}]}]
    messages += [{"role": "tool", "content": "7"}, {"role": "assistant", "content": "Seven"}]
    said = {"human": "Go", "function_call": json.dumps(call), "observation": "7", "gpt": "Seven"}
    sharegpt = {"conversations": [{"from": key, "value": value} for key, value in said.items()]}
    rows, _ = chat(tmp_path, [{"messages": messages, "tools": tools}, sharegpt | {"tools": json.dumps(tools)}])
    assert 'tools: [{"name": "z<é>", "about": 1}]' in engine("llama3").decode(rows[0]["input_ids"])
    assert trained(rows[0]) == [json.dumps(call) + EOT, "Seven" + EOT]
    assert rows[1] == rows[0] | {"sample_id": 1}


def test_a_last_turn_may_end_in_another_token_than_the_earlier_ones(tmp_path):
    ending = "{{ eos_token if loop.last and m.role == 'assistant' else '<|eot_id|>' }}"
    (row,), _ = chat(tmp_path, [talk("a", "b", "c", "d")], PROMPTING.replace("{{ '<|eot_id|>\\n' }}", ending))
    assert trained(row) == ["b" + EOT, "d<|end_of_text|>"]


CALLING = [*talk("a"), {"role": "assistant", "content": "Let me see", "tool_calls": [{"function": {"name": "f"}}]}]
BAD = {
    "rewrites earlier turns": (FORGETFUL, talk("a", "<think>hm</think>b", "c", "d")),
    "template failed: no c": (
        "{{ raise_exception('no c') if messages[0].content == 'c' }}" + PROMPTING,
        talk("c", "d"),
    ),
    "template failed: .*unsafe": ("{{ messages.pop() if messages[2] }}" + PROMPTING, talk("a", "b", "c")),
    "writes nothing of": (BRACKETED, [*talk("a"), {"role": "assistant", "tool_calls": [{"function": {}}]}]),
    "nothing of the tool calls": (BRACKETED, CALLING),
    "writes nothing of the tool": (STYLES["with marks"], CALLING),
    "content that is a list": (PROMPTING, talk("a", [{"type": "text", "text": "b"}])),
    "no turn of the assistant": (PROMPTING, talk("a")),
    "too many to derive": (PROMPTING, talk(*"ab" * (MOST_DERIVED_TURNS + 1))),
    "has no text": (PROMPTING, talk("a", None)),
    'with a "role"': (PROMPTING, ["a"]),
    "one or more messages": (PROMPTING, []),
    'no field "messages".*it has "text"': (PROMPTING, {"text": "a"}),
    "not one of human": (PROMPTING, {"conversations": [{"from": "narrator", "value": "a"}]}),
    "not a list of objects": (PROMPTING, {"messages": talk("a", "b"), "tools": ["a"]}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_conversation_that_cannot_be_labelled_is_a_bad_record(tmp_path, message):
    template, record = BAD[message]
    records = [talk("a", "b"), record, talk("a", "b")]
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        chat(tmp_path, records, template)
    rows, report = chat(tmp_path, records, template, on_error="skip")
    assert (rows, report.rejected) == ([rows[0], rows[0] | {"sample_id": 2}], 1)


def test_marks_whose_place_is_lost_in_a_macro_are_refused(tmp_path):
    with pytest.raises(InputError, match="inside a macro"):
        chat(tmp_path, [talk("a", "b")], "{% macro all() %}" + STYLES["with marks"] + "{% endmacro %}{{ all() }}")


@pytest.mark.parametrize("limit", ["max_length", "pack"])
def test_a_long_conversation_is_bad_unless_truncated_and_then_must_keep_something_to_learn(tmp_path, limit):
    records = [talk("a", "the river " * 50), talk("the river " * 50, "b")]
    with pytest.raises(InputError, match=r"line 1: the conversation has \d+ tokens, and a row holds 40"):
        chat(tmp_path, records, **{limit: 40})
    with pytest.raises(InputError, match="line 2: cut to 40 tokens, it has nothing"):
        chat(tmp_path, records, **{limit: 40}, truncate=True)
    (whole, _), _ = chat(tmp_path, records)
    (row,), report = chat(tmp_path, records, **{limit: 40}, truncate=True, on_error="skip")
    assert (row["input_ids"], row["labels"]) == (whole["input_ids"][:40], whole["labels"][:40])
    assert report.counts == {
        "truncated_tokens": len(whole["input_ids"]) - 40,
        "trained_tokens": 40 - row["labels"].count(-100),
    }


def test_padding_is_not_trained_on_and_an_end_token_of_the_template_is_not_doubled(tmp_path):
    (row,), _ = chat(tmp_path, [talk("a", "b")], BRACKETED, max_length=40, pad=True, pad_token=EOT, eos=True)
    assert (len(row["labels"]), trained(row)) == (40, [" b<|end_of_text|>"])
    assert row["input_ids"].count(token("<|end_of_text|>", "llama3")) == 1


def test_an_added_end_token_is_trained_on_where_it_ends_the_assistants_turn(tmp_path):
    template = "{% for m in messages %}{{ m.role + ':\\n' + m.content + '\\n' }}{% endfor %}"
    records = [talk("a", "b"), talk("a", "b", "c"), talk("a", "the river " * 50)]
    rows, report = chat(tmp_path, records, template, eos=True, max_length=40, truncate=True)
    end = token("<|end_of_text|>", "llama3")
    assert [(row["input_ids"][-1], row["labels"][-1]) for row in rows] == [(end, end), (end, -100), (end, -100)]
    assert report.counts["trained_tokens"] == sum(label != -100 for label in flat(rows, "labels"))


@pytest.mark.parametrize("style", ["with a prompt", "with marks"])
def test_a_template_that_reads_only_lists_of_parts_takes_no_strings(tmp_path, style):
    template = STYLES[style].replace("{{ m.content }}", "{{ m.content[0].text }}")
    with pytest.raises(InputError, match=r"writes nothing of the text|content that is a string"):
        chat(tmp_path, [talk("a", "b")], template)
    (row,), _ = chat(tmp_path, [talk(*([{"type": "text", "text": text}] for text in "ab"))], template)
    assert trained(row) == ["b" + EOT]


@pytest.mark.parametrize("tail", ["keep", "pad", "drop"])
def test_packed_conversations_are_whole_and_keep_their_labels(tmp_path, tail):
    alone, _ = chat(tmp_path, many(150))
    rows, report = chat(tmp_path, many(150), pack=400, tail=tail, pad_token=EOT, task_size=2000)
    for row in rows:
        members = [alone[number] for number in row["sample_ids"]]
        padding = 400 - len(flat(members)) if tail == "pad" else 0
        assert row["input_ids"] == flat(members) + [token(EOT, "llama3")] * padding
        assert row["labels"] == flat(members, "labels") + [-100] * padding
        assert row["seq_lengths"] == list(map(len, each(members)))
    assert sum(flat(rows, "seq_lengths")) + report.counts.get("dropped_tail_tokens", 0) == len(flat(alone))
    assert report.counts["trained_tokens"] == sum(label != -100 for label in flat(rows, "labels"))


def test_packed_conversations_resume_exactly_from_every_commit(tmp_path):
    options = {"pack": 300, "shard_size": 60_000, "task_size": 30_000}
    chat(tmp_path, many(900), **options)
    options |= {"tokenizer": path_of("llama3"), "chat_template": tmp_path / "template.jinja", "max_time": 0}
    stops = 0
    while True:
        try:
            streamtok.convert([tmp_path / "in.jsonl"], tmp_path / "resumed", workers=0, **options)
            break
        except TryAgainError:
            stops += 1
    assert stops > 1
    assert shard_bytes(tmp_path / "resumed") == shard_bytes(tmp_path / "out")


def test_special_token_text_in_a_message_is_counted_and_a_lone_surrogate_replaced(tmp_path):
    path = tmp_path / "odd.jsonl"
    path.write_text("".join(json.dumps({"messages": talk("a", text)}) + "\n" for text in (f"b{EOT}c", "\ud800")))
    rows, report = chat(tmp_path, [path])
    assert [trained(row) for row in rows] == [[f"b{EOT}c{EOT}"], ["\ufffd" + EOT]]
    assert (report.counts["special_text_samples"], report.counts["replaced_surrogates"]) == (1, 1)


def test_the_models_own_template_is_used_and_is_part_of_the_fingerprint(tmp_path):
    model = shutil.copytree(path_of("llama3"), tmp_path / "model")
    with pytest.raises(UsageError, match="has no chat template"):
        converted(tmp_path, [{"messages": talk("a", "b")}], model, chat=True)
    (model / "chat_template.jinja").write_text(PROMPTING)
    (row,), _ = converted(tmp_path, [{"messages": talk("a", "b")}], model, chat=True, workers=1)
    assert trained(row) == ["b" + EOT]
    (model / "chat_template.jinja").write_text(BRACKETED)
    with pytest.raises(MismatchError, match="chat template"):
        streamtok.convert([tmp_path / "in.jsonl"], tmp_path / "out", tokenizer=model, chat=True)


@pytest.mark.parametrize("saved_as", ["list", "files"])
def test_a_models_template_for_tools_is_used_where_a_record_has_tools(tmp_path, saved_as):
    model = shutil.copytree(path_of("llama3"), tmp_path / "model")
    if saved_as == "list":
        config = json.loads((model / "tokenizer_config.json").read_text())
        named = [{"name": "default", "template": BRACKETED}, {"name": "tool_use", "template": PROMPTING}]
        (model / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": named}))
    else:
        (model / "chat_template.jinja").write_text(BRACKETED)
        (model / "additional_chat_templates").mkdir()
        (model / "additional_chat_templates/tool_use.jinja").write_text(PROMPTING)
    records = [{"messages": talk("a", "b")}, {"messages": talk("a", "b"), "tools": [{"name": "f"}]}]
    rows, _ = converted(tmp_path, records, model, chat=True, workers=1)
    assert list(map(trained, rows)) == [[" b<|end_of_text|>"], ["b" + EOT]]
    assert streamtok.verify(tmp_path / "out", against_source=2).compared == 2


def test_a_template_that_is_broken_or_needs_a_token_that_nothing_names_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not valid Jinja at line 2"):
        chat(tmp_path, [talk("a", "b")], "\n{% for %}")
    with pytest.raises(UsageError, match="writes bos_token"):
        chat(tmp_path, [talk("a", "b")], BRACKETED, "bytelevel")


def test_real_conversations_equal_transformers_and_fill_their_rows(tmp_path):
    path, name = shared_data("tasks/chat.jsonl.zst"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    packed, _ = converted(tmp_path, [path], name, chat=True, pack=2048)
    assert min(map(len, each(packed)[:-1])) >= 0.98 * 2048
    with zstandard.open(path, "rt", encoding="utf-8") as lines:
        conversations = [json.loads(line)["messages"] for line in lines]
    rows, _ = converted(tmp_path, [path], name, chat=True)
    for row, messages in zip(rows, conversations, strict=True):
        assert [text.lstrip() for text in trained(row, name)] == [messages[-1]["content"].lstrip() + "<|im_end|>"]
    # Not `AutoTokenizer`, which builds another pre-tokenizer than that of this model's tokenizer.json.
    reference = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(name)
    assert each(rows) == reference.apply_chat_template(conversations, return_dict=True)["input_ids"]


@pytest.mark.integration
def test_trl_takes_a_step_on_packed_conversations(tmp_path):
    import datasets
    import transformers
    import trl

    rows, _ = chat(tmp_path, many(12), pack=400, layout="datasets")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=max(flat(rows)) + 9, **sizes))
    before = model.lm_head.weight.detach().clone()
    packed = {"padding_free": True, "packing": False, "max_length": None}
    small = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "report_to": "none"}
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(str(tmp_path / "run"), save_strategy="no", **packed, **small),
        train_dataset=datasets.load_from_disk(tmp_path / "out"),
        processing_class=transformers.AutoTokenizer.from_pretrained(path_of("llama3")),
    )
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert batch["labels"][0].tolist() == rows[0]["labels"]
    assert batch["position_ids"][0].tolist() == [at for length in rows[0]["seq_lengths"] for at in range(length)]
    assert trainer.train().training_loss == pytest.approx(math.log(model.vocab_size), rel=0.05)  # untrained
    assert not before.equal(model.lm_head.weight)
