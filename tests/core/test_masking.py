import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.errors import BadFileError
from gpunode.formats import blocks, templates, toml, toml_edit, yaml
from gpunode.onhost.failure import Failure
from gpunode.onhost.masking import PLACEHOLDER, mask, refill, scrub
from gpunode.runtimes.k3s_template import Template
from gpunode.snapshot.export import shareable
from tests.support.hosts import CONTAINERD_CONFIG, V2
from tests.support.project import PROJECT

examples = settings(derandomize=True, database=None, deadline=None, max_examples=300)
K3S_TOKEN = "K10" + "ab12" * 16 + "::server:hunter2"

TOML = [
    '[r."auth.example:5000".auth]\npassword = "hunter2"',
    "auth = { username = 'u', password = 'hunter2' }",
    'auths = [{ user = "u", password = "hunter2" }, {password="hunter2"}]',
    'identitytoken = """\nhunter2\n"""',
    "identitytoken = '''it's\nhunter2''''",
    'Authorization = [\n  "Basic hunter2",  # was hunter2\n  ["hunter2"],\n]',
    '"X-Api-Key" = "hunter2"',
    'x-custom = ["Bearer hunter2hunter2"]',
    'r.auth.password="hunter2"',
    '# password = "hunter2"\nuse_auth = true\ntoken_ttl = 1.5e3\ntoken_day = 2024-01-02 03:04:05Z',
    "# don't tell: the password: a b hunter2",
    '# Authorization = [\n#   "hunter2",\n# ]',
    f"a = 1  # join with {K3S_TOKEN}",
    "# curl --api-token hunter2",
    "# -----BEGIN EC PRIVATE KEY-----\n# hunter2\n# -----END EC PRIVATE KEY-----",
    'pem = "-----BEGIN PRIVATE KEY-----\\nhunter2\\n-----END PRIVATE KEY-----"',
    'endpoint = ["https://u:hunter2@example.com"]',
    'endpoint = ["https://u@corp:a@b/c#d\\"e:hunter2@example.com/v2"]',
    'endpoint = ["https://hunter2hunter2hunter2@example.com", "https://h/v2?token=hunter2"]',
    'environment = ["NGC_API_KEY=a b hunter2", "A=1"]',
    'https-proxy = "u:hunter2@proxy:3128"',
    'args = ["--password", "hunter2"]',
    'note = "nvapi-hunter2hunter2hunter2"',
    'blob = "{\\"auth\\": \\"hunter2\\"}"',
    'password = "a\\"hunter2"',
    'password = "caf\xc3\xa0 hunter2 \xc3\x85"',
]
YAML = [
    "token: K10::server:hunter2  # joins",
    f"# the old one was {K3S_TOKEN}",
    f"t: {K3S_TOKEN}",
    "t: hunter2",
    "# k3s agent -s https://s:6443 -t hunter2",
    '"agent-token": "a b hunter2"',
    "etcd-s3-secret-key: a,b]hunter2\netcd-s3-access-key: 'it''s hunter2'",
    "token: |\n  one\n\n  hunter2",
    "token: >-  # folded\n  # hunter2",
    "token:\n  hunter2",
    "token: one\n  hunter2",
    'token: "one\n  hunter2"',
    "token:\n- hunter2\n- [hunter2]",
    "auth:\n  user: u\n  key: hunter2",
    "list:\n- token: a hunter2\n  other: b",
    "token: &t hunter2\nagent-token: *t",
    "shared: &t 'hunter2'\ntoken: *t",
    "token: !!str hunter2",
    "token: a\n  [hunter2",
    "token\xc2\xa0: hunter2",
    "env:\n- TOKEN=a\n  hunter2\n- 'TOKEN=a\n  hunter2'",
    "token: #hunter2",
    "# token: a hunter2",
    "#token: |\n#  hunter2",
    "inline: {token: a hunter2, other: b}",
    "note: it's\ntoken: 'hunter2'",
    "datastore-endpoint: mysql://u:hunter2@tcp(db:3306)/k3s",
    "etcd-arg:\n- secret-key=a,b hunter2",
    'kubelet-arg: [a=1, "bootstrap-token=a hunter2", token=hunter2, --token, hunter2]',
    "vpn-auth: name=tailscale,joinKey=hunter2",
    "containerEdits:\n  env:\n  - HF_TOKEN=hunter2\n  - 'PROXY=http://u:hunter2@proxy'",
    "script: |\n  export PASSWORD=hunter2\n  true",
]
CASES = [
    *(("c.toml", text + '\nkeep = "me"\n', toml.parse) for text in TOML),
    *((path, text + "\nkeep: me\n", yaml.parse_mapping) for text in YAML for path in ("c.yaml", "config")),
    ("c.json", '{"env":["A=1","DB_PASSWORD=a\\"hunter2"],"secret":"hunter2","keep":"me"}\n', json.loads),
    ("c.json", '{\n\t"auths": {"r": {"auth": "hunter2"}},\n\t"keep": "me"\n}\n', json.loads),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("path", "text", "parse"), CASES)
def test_a_secret_is_hidden_and_comes_back(path, text, parse, newline):
    text = text.replace("\n", newline)
    masked, _ = mask(path, text)
    assert "hunter2" not in masked
    assert "'keep': 'me'" in repr(parse(masked.encode("latin-1").decode()))
    assert masked.count("\n") == text.count("\n")
    assert refill(path, masked + "# more\n", text) == text + "# more\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("c.toml", "password = a hunter2"),
        ("c.toml", "password: hunter2"),
        ("c.toml", 'password "hunter2"'),
        ("c.toml", 'password =\n  "hunter2"'),
        ("c.yaml", "a: b\ntoken:\nhunter2"),
        ("c.toml", 'password = "a hunter2'),
        ("c.toml", 'password = "a"hunter2"'),
        ("c.toml", 'password = """\nhunter2'),
        ("c.toml", 'password = [hunter2\ntoken = "hunter2"'),
        ("c.toml", 'a = "open\npassword = "hunter2"'),
        ("c.toml", 'a = """open\npassword = "hunter2"'),
        ("c.toml", "endpoint = https://u:a#hunter2@example.com"),
        ("c.toml", "endpoint = https://x-token:hunter2@example.com"),
        ("c.yaml", "token: hunter2: b"),
        ("c.yaml", "token: *hunter2"),
        ("c.yaml", 'token: "hunter2\\hunter2"'),
        ("c.toml", 'token = "hunter2\\hunter2"'),
        ("c.yaml", "token: @hunter2"),
        ("c.yaml", "token: |hunter2"),
        ("c.toml", 'token\xc2\xa0= "hunter2"'),
        ("c.yaml", "token=hunter2"),
        ("c.yaml", 'token: "hunter2\nagent-token: "hunter2"'),
        ("c.yaml", "a: [open\ntoken: hunter2"),
    ],
)
def test_a_broken_file_loses_its_secret_and_stays_broken(path, text):
    masked, _ = mask(path, text + "\n")
    assert "hunter2" not in masked
    with pytest.raises(BadFileError):
        (toml.parse if path == "c.toml" else yaml.parse_mapping)(masked)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
@pytest.mark.parametrize("text", ["token: hunter2\n", "a: b\rtoken: hunter2\r", '{"token":"hunter2"}'])
def test_a_file_from_another_system_loses_its_secret(text, encoding):
    assert "hunter2" not in mask("c.yaml", text.encode(encoding).decode("latin-1"))[0].replace("\0", "")


@pytest.mark.parametrize(
    "line",
    [
        'password = {{ printf "%q" "hunter2" }}',
        'password = "{{ printf "%s" `hunter2` }}"',
        "password = hunter2{{ .Suffix }}",
        '{{ if .A }}password = "hunter2"{{ end }}',
        'password = {{ if .A }}"hunter2"{{ else }}"hunter2"{{ end }}',
        "# token: hunter2 {{ if .A }}\n{{ end }}",
        '{{- $password := "hunter2" -}}',
        "{{/* token: hunter2 */}}",
        'auth = { password = {{ .P }}, token = "hunter2" }',
        "# auth:\n# hunter2",
    ],
)
def test_a_template_loses_its_secret_and_keeps_its_actions(line):
    text = f'{{{{ template "base" . }}}}\n{line}\n' + blocks.put("", f"[{V2}.containerd.runtimes.nvidia]\n")
    masked, _ = mask("config.toml.tmpl", text)
    assert "hunter2" not in masked
    assert (masked.count("{{"), masked.count("}}")) == (text.count("{{"), text.count("}}"))
    if not line.startswith("password = hunter2"):
        assert Template.parse(masked, 2).our_handlers == {"nvidia": ""}
    assert refill("config.toml.tmpl", masked, text) == text


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("c.yaml", "data-dir: /srv/token=a/auth:b\ndefault-runtime: nvidia\n"),
        (
            "c.toml",
            'imports = ["/etc/secrets/*.toml"]\nBinaryName = "/opt/token=a/nvidia.containerruntime"\n',
        ),
        ("c.toml", 'sandbox_image = "https://r:5000/pause@sha256:ab"\n'),
        ("d.sh", templates.render("gpunode-devices.sh", quoted_root="/a", use_links=True, char_links=True)),
    ],
)
def test_what_gpunode_reads_or_compares_is_left_alone(path, text):
    assert mask(path, text) == (text, {})


def test_real_files_are_left_alone():
    paths = sorted((PROJECT.parent / "shared/real-files").glob("*/*"))
    paths += [*PROJECT.glob("lab/stand_ins/k3s/*.tmpl"), *PROJECT.glob("lab/parts/**/*.toml")]
    assert [path for path in paths if mask(path.name, path.read_text("latin-1"))[1]] == []


PIECES = [
    *"\"'`\\#=:,[]{}@&*|- \t\r\n\0\xa0a1",
    '"""',
    "{{",
    "}}",
    "://",
    "token",
    "--auth",
    "Bearer ",
    "K10::",
]
LOOKALIKE = mask("c.toml", 'token = "x"')[0][9:-1]
anything = st.lists(st.sampled_from([*PIECES, LOOKALIKE, "masked-", "-secret"]), max_size=30).map("".join)
any_path = st.sampled_from(["c.toml", "c.yaml", "c.tmpl", "c"])
words = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
passwords = st.tuples(words, words).map("hunter2".join)


@examples
@given(any_path, anything)
def test_any_text_comes_back_exactly(path, text):
    masked, hidden = mask(path, text)
    assert PLACEHOLDER.findall(masked) == list(hidden)
    assert refill(path, masked, text) == text


@examples
@given(passwords, words)
def test_any_password_is_hidden_whatever_stands_before_it(password, other):
    variable = toml.literal("TOKEN=" + password.replace("\n", ""))
    for path, parse, text in [
        ("c.toml", toml.parse, f"a = {toml.literal(other)}\ntoken = {toml.literal(password)}\nkeep = 'me'\n"),
        (
            "c.toml",
            toml.parse,
            f"a = [{toml.literal(other)}, {variable}]\nkeep = 'me'",
        ),
        ("c.yaml", yaml.parse_mapping, f"a: {json.dumps(other)}\ntoken: {json.dumps(password)}\nkeep: me\n"),
        ("c.json", json.loads, json.dumps({"a": other, "token": password, "keep": "me"})),
    ]:
        masked, _ = mask(path, text)
        assert "hunter2" not in masked
        assert parse(masked)["keep"] == "me"


@examples
@given(passwords, st.sampled_from(["'", "'''", '"""', None]))
def test_a_copied_secret_keeps_its_value_or_is_refused(password, quote):
    text = f"token = {quote + password + quote if quote else toml.literal(password)}\n"
    try:
        value = toml.parse(text)["token"]
    except BadFileError:
        return
    masked, _ = mask("c.toml", text)
    edited = toml_edit.set_values(masked, {("copy",): toml.parse(masked)["token"]})
    try:
        assert toml.parse(refill("c.toml", edited, text))["copy"] == value
    except Failure:
        assert quote


def test_a_password_that_is_a_bare_number_is_in_no_diff_or_saved_snapshot(tree):
    tree.write(CONTAINERD_CONFIG, f"version = 2\n[{V2}.registry.configs.r.auth]\npassword = 918273645\n")
    assert " password = ***" in tree.report().changes[0].diff
    assert "918273645" not in json.dumps(shareable(tree.plan().node.snapshot))
    tree.apply()
    assert "password = 918273645" in tree.read(CONTAINERD_CONFIG)


def test_a_placeholder_says_nothing_of_its_secret():
    assert mask("c.toml", 'password = "one"\n')[0] == mask("c.toml", 'password = "another"\n')[0]


def test_a_placeholder_from_another_file_is_never_written():
    masked, _ = mask("a.toml", 'password = "one"\n')
    with pytest.raises(Failure, match="has no original"):
        refill("b.toml", masked, 'password = "two"\n')


def test_a_placeholder_never_names_a_file(tree):
    tree.write(CONTAINERD_CONFIG, 'imports = ["token=a.toml"]\n')
    assert "masked as a secret" in tree.finding("config-file-unreadable").evidence
    with pytest.raises(Failure, match="masked as a secret"):
        refill(f"/srv/{LOOKALIKE}/config.toml", "", "")


def test_a_cure_that_would_copy_a_secret_to_another_file_is_withheld_in_the_plan(tree):
    runc = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\n"
    tree.write(CONTAINERD_CONFIG, f'version = 3\nimports = ["a.toml"]\n{runc}SystemdCgroup = true\n')
    tree.write("/etc/containerd/a.toml", f"version = 3\n{runc}Token = 'hunter2'\n")
    assert "a secret of another file" in tree.finding("runtime-not-registered").withheld


@pytest.mark.parametrize(
    ("log", "scrubbed"),
    [
        (
            'failed token=abc password: "d e" at https://u:f@h',
            "failed token=*** password: *** at https://u:***@h",
        ),
        ("Authorization: Bearer abc", "Authorization: ***"),
        (r'msg="near password = \"a \\\" b\" in x" row=3', 'msg="near password = *** in x" row=3'),
        (r'config="{\"auth\":\"a b\",\"user\":\"u\"}"', r'config="{\"auth\":***,\"user\":\"u\"}"'),
        ("{Username:u Password:abc Auth:def x}", "{Username:u Password:*** Auth:*** x}"),
        ("3| password = a b\n4| x = 1", "3| password = ***\n4| x = 1"),
        ('3| token = """\n4| abc\n5| """\n6| x', "3| token = ***\n6| x"),
        ("Authorization:[Basic a b] next", "Authorization:*** next"),
        ("k3s agent --token abc --debug", "k3s agent --token *** --debug"),
        (f"rejected {K3S_TOKEN} twice", "rejected *** twice"),
        ("(3, 1): Can't convert 123456(int64) to string", "(3, 1): Can't convert ***(int64) to string"),
        ("line 1: cannot unmarshal !!str `abc` into map", "line 1: cannot unmarshal !!str *** into map"),
        ("TOKEN=abc XDG_CONFIG_HOME=/a runtime", "TOKEN=*** XDG_CONFIG_HOME=/a runtime"),
        ("401 unauthorized: authentication required", "401 unauthorized: authentication required"),
    ],
)
def test_a_log_loses_its_secrets_and_keeps_the_rest(log, scrubbed):
    assert scrub(log) == scrubbed


REPEATED = [
    *PIECES,
    "token=",
    "token=[",
    'token:"',
    "token: |\n",
    "://a:",
    '\\"',
    "'a\n",
    "{{/*",
    "#auth:\n",
    "eyJ-",
]


@pytest.mark.parametrize("piece", REPEATED)
def test_time_grows_only_with_the_size(piece):
    """At this size, a pattern that scans the rest of the text again from each place takes minutes."""
    text = "token = " + piece * (100_000 // len(piece))
    started = time.process_time()
    for path in ("c.toml", "c.yaml", "c.tmpl"):
        mask(path, text)
    scrub(text)
    assert time.process_time() - started < 4
