import json as standard

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.errors import BadFileError
from gpunode.formats import json
from tests.support.hosts import RUNTIME, Tree
from tests.support.software.docker import DAEMON_JSON

PATH = ("runtimes", "nvidia", "path")
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)

names = st.text(max_size=6).filter(lambda name: name not in ("runtimes", "default-runtime"))
scalars = st.none() | st.booleans() | st.integers(-9, 9999) | st.text(max_size=8)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
runtimes = st.dictionaries(st.sampled_from(["crun", "kata"]), st.just({"path": "/bin/x", "runtimeArgs": []}))


@st.composite
def daemon_files(draw):
    pairs = list(draw(st.dictionaries(names, values, max_size=4)).items())
    pairs += draw(st.lists(st.tuples(st.just("runtimes"), runtimes | st.none()), max_size=1))
    pairs += draw(st.lists(st.just(("proxies", {"http-proxy": "http://me:hunter2@proxy:3128"})), max_size=1))
    text = standard.dumps(
        dict(draw(st.permutations(pairs))),
        indent=draw(st.sampled_from([None, 0, 1, 2, 4, "\t"])),
        separators=draw(st.sampled_from([(",", ": "), (",", ":"), (" ,", " : ")])),
        ensure_ascii=draw(st.booleans()),
    )
    text = draw(st.sampled_from(["", "\ufeff", "\n  "])) + text + draw(st.sampled_from(["", "\n", "\n\n"]))
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(character in rest for character in part)


@SEEDED
@given(daemon_files())
def test_an_edit_takes_effect_and_only_adds(text):
    before = standard.loads(text.removeprefix("\ufeff"))
    edited = json.set_values(text, {PATH: RUNTIME})
    after = standard.loads(edited.removeprefix("\ufeff"))
    assert after == {**before, "runtimes": {**(before.get("runtimes") or {}), "nvidia": {"path": RUNTIME}}}
    assert list(after)[: len(before)] == list(before)
    assert is_subsequence(text.replace("null", ""), edited)
    assert "\r\n" not in text or "\n" not in edited.replace("\r\n", "")
    assert json.set_values(edited, {PATH: RUNTIME}) == edited


@settings(SEEDED, max_examples=25)
@given(daemon_files())
def test_a_second_run_changes_nothing_and_revert_restores_the_bytes(tmp_path_factory, text):
    tree = Tree(tmp_path_factory.mktemp("tree")).program(RUNTIME).write(DAEMON_JSON, text)
    report = tree.apply(default_runtime=True)
    assert json.parse(tree.read(DAEMON_JSON)) == json.parse(
        json.set_values(text, {PATH: RUNTIME, ("default-runtime",): "nvidia"})
    )
    assert "hunter2" not in report.model_dump_json()
    assert tree.plan(default_runtime=True).is_empty
    tree.revert()
    assert tree.read(DAEMON_JSON) == text


@SEEDED
@given(daemon_files(), st.data())
def test_a_key_is_removed_and_the_rest_stays(text, data):
    before = json.parse(text)
    name = data.draw(st.sampled_from([*before, "absent"]))
    edited = json.set_values(text, {}, remove=(name,))
    assert standard.loads(edited.removeprefix("\ufeff")) == {
        key: before[key] for key in before if key != name
    }
    assert is_subsequence(edited, text)


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("", '{\n    "a": {\n        "b": 1\n    }\n}\n'),
        ('{\n\t"x": 1\n}', '{\n\t"x": 1,\n\t"a": {\n\t\t"b": 1\n\t}\n}'),
        ('{"x": 1}\n', '{"x": 1, "a": {"b": 1}}\n'),
        ('{\n  "a": {}\n}\n', '{\n  "a": {\n    "b": 1\n  }\n}\n'),
        ('{\n  "a": { "c": 2 }\n}\n', '{\n  "a": { "c": 2, "b": 1 }\n}\n'),
        ('{"a": {"b": 0}, "a": {"c": 2}}', '{"a": {"b": 1}, "a": {"c": 2}}'),
    ],
)
def test_an_addition_is_laid_out_like_its_neighbours(text, edited):
    assert json.set_values(text, {("a", "b"): 1}) == edited


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ('{\n// why\n"a": 1}', "cannot hold comments", 2),
        ('{"a": 1,\n}', "a comma follows the last item", None),
        ("{'a': 1}", "plain double quotes", 1),
        ("{\u201ca\u201d: 1}", "plain double quotes", 1),
        ('{"a": 1}\n{"b": 2}', "put all the keys in one object", 2),
        ('{\n"a": "caf\udce9"}', "not UTF-8", 2),
        ('{"a": NaN}', "NaN is not a value", None),
        ("[]", "not a JSON object", 1),
        ('{"a":' * 5000 + "1" + "}" * 5000, "levels deep", None),
        ('{"a": ' + "9" * 5000 + "}", "too long", None),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode(),
)
def test_a_file_that_docker_rejects_has_its_cause_named(text, cause, line):
    with pytest.raises(BadFileError, match=cause) as raised:
        json.parse(text)
    assert line in (None, raised.value.line)
