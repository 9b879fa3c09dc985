import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.errors import BadFileError
from gpunode.formats import blocks, toml, toml_edit, yaml
from gpunode.formats import json as json_format
from gpunode.model.engines.k3s.template import Template
from gpunode.model.snapshot.export import shareable
from gpunode.model.toolkit_keys import COMMON_WORDS, TYPES
from gpunode.onhost.encoding import from_wire
from gpunode.onhost.failure import Failure
from gpunode.onhost.redact.masking import PLACEHOLDER, mask, refill, scrub, starred
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, V2

examples = settings(derandomize=True, database=None, deadline=None, max_examples=300)
CRIO_DROP_IN = "/etc/crio/crio.conf.d/99-gpunode.conf"
K3S_TOKEN = "K10" + "ab12" * 16 + "::server:hunter2"

TOML = [
    '[r.mirrors."https://u:hunter2@example.com/hunter2?sig=hunter2"]\n[r.mirrors."example.com/hunter2"]',
    '[r.mirrors."https://a1hunter2b3.example.com"]',
    '[r.mirrors."u:hunter2@example.com"]\n[r."my hunter2"]\n[r.a1hunter2b3]',
    'headers = { path = "/hunter2", root = "hunter2", address = "hunter2", version = "hunter2" }',
    'sandbox_image = "u:hunter2@example.com/pause:1?hunter2"',
    'config_path = "hunter2"\ngrpc.address = "tcp://u:a?hunter2@example.com"',
    'monitor_env = ["PATH=/bin", "A=hunter2", "hunter2", "hunter2=="]',
    '#root = "hunter2"\n# hunter2 = 5\n# BEGIN gpunode hunter2',
    '[r."auth.example:5000".auth]\nphrase = "hunter2"',
    "auth = { username = 'u', phrase = 'hunter2' }",
    'auths = [{ user = "u", phrase = "hunter2" }, {phrase="hunter2"}]',
    'idt = """\nhunter2\n"""',
    "idt = '''it's\nhunter2''''",
    'X-Store-Api = [\n  "Basic hunter2",  # was hunter2\n  ["hunter2"],\n]',
    '"X-Api-Key" = "hunter2"',
    'x-custom = ["Bearer hunter2hunter2"]',
    'r.auth.phrase="hunter2"',
    '# phrase = "hunter2"\nuse_auth = true\nticket_ttl = 1.5e3\nticket_day = 2024-01-02 03:04:05Z',
    "# don't tell: the phrase: a b hunter2",
    '# X-Store-Api = [\n#   "hunter2",\n# ]',
    f"a = 1  # join with {K3S_TOKEN}",
    "# curl --api-ticket hunter2",
    "# -----BEGIN EC PRIVATE KEY-----\n# hunter2\n# -----END EC PRIVATE KEY-----",
    'pem = "-----BEGIN PRIVATE KEY-----\\nhunter2\\n-----END PRIVATE KEY-----"',
    'endpoint = ["https://u:hunter2@example.com"]',
    'endpoint = ["https://u@corp:a@b/c#d\\"e:hunter2@example.com/v2"]',
    'endpoint = ["https://hunter2hunter2hunter2@example.com", "https://h/v2?ticket=hunter2"]',
    'environment = ["NGC_API_KEY=a b hunter2", "A=1"]',
    'https-proxy = "u:hunter2@proxy:3128"',
    'args = ["--phrase", "hunter2"]',
    'note = "nvapi-hunter2hunter2hunter2"',
    'blob = "{\\"auth\\": \\"hunter2\\"}"',
    'phrase = "a\\"hunter2"',
    'phrase = "caf\xc3\xa0 hunter2 \xc3\x85"',
]
YAML = [
    "container-runtime-endpoint: https://u:hunter2@example.com/hunter2?hunter2",
    "labels: {kind: hunter2, data-dir: hunter2}\npath: hunter2",
    "containerEdits:\n  hooks:\n  - args: [nvidia-ctk, --hunter2, hunter2]\n    env: [hunter2]",
    "snapshotter: a\n  hunter2",
    "ticket: K10::server:hunter2  # joins",
    f"# the old one was {K3S_TOKEN}",
    f"t: {K3S_TOKEN}",
    "t: hunter2",
    "# k3s agent -s https://s:6443 -t hunter2",
    '"agent-ticket": "a b hunter2"',
    "etcd-s3-secret-key: a,b]hunter2\netcd-s3-access-key: 'it''s hunter2'",
    "ticket: |\n  one\n\n  hunter2",
    "ticket: >-  # folded\n  # hunter2",
    "ticket:\n  hunter2",
    "ticket: one\n  hunter2",
    'ticket: "one\n  hunter2"',
    "ticket:\n- hunter2\n- [hunter2]",
    "auth:\n  user: u\n  key: hunter2",
    "list:\n- ticket: a hunter2\n  other: b",
    "ticket: &t hunter2\nagent-ticket: *t",
    "shared: &t 'hunter2'\nticket: *t",
    "ticket: !!str hunter2",
    "ticket: a\n  [hunter2",
    "ticket\xc2\xa0: hunter2",
    "env:\n- WANDB=a\n  hunter2\n- 'WANDB=a\n  hunter2'",
    "ticket: #hunter2",
    "# ticket: a hunter2",
    "#ticket: |\n#  hunter2",
    "inline: {ticket: a hunter2, other: b}",
    "note: it's\nticket: 'hunter2'",
    "datastore-endpoint: mysql://u:hunter2@tcp(db:3306)/k3s",
    "etcd-arg:\n- secret-key=a,b hunter2",
    'kubelet-arg: [a=1, "bootstrap-ticket=a hunter2", ticket=hunter2, --ticket, hunter2]',
    "vpn-auth: name=tailscale,joinKey=hunter2",
    "containerEdits:\n  env:\n  - HF_WANDB=hunter2\n  - 'PROXY=http://u:hunter2@proxy'",
    "script: |\n  export MOTTO=hunter2\n  true",
]
CASES = [
    *(("c.toml", text + '\nroot = "me"\n', toml.parse) for text in TOML),
    *(
        (path, text + "\ndata-dir: me\n", yaml.parse_mapping)
        for text in YAML
        for path in ("c.yaml", "config")
    ),
    ("c.json", '{"env":["A=1","DB_MOTTO=a\\"hunter2"],"secret":"hunter2","data-dir":"me"}\n', json.loads),
    ("c.json", '{\n\t"auths": {"r": {"auth": "hunter2"}},\n\t"data-dir": "me"\n}\n', json.loads),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("path", "text", "parse"), CASES)
def test_a_secret_is_hidden_and_comes_back(path, text, parse, newline):
    text = text.replace("\n", newline)
    masked, _ = mask(path, text)
    assert "hunter2" not in masked
    assert "me" in parse(masked.encode("latin-1").decode()).values() or text.startswith("[")
    assert masked.count("\n") == text.count("\n")
    assert refill(path, masked + "# more\n", text) == text + "# more\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("c.toml", "phrase = a hunter2"),
        ("c.toml", "hunter2=="),
        ("c.toml", 'root = "/a" hunter2'),
        ("c.toml", 'root = """/a\nphrase = "hunter2"'),
        ("c.toml", 'imports = ["a"\n[b]\nphrase = "hunter2"'),
        ("c.yaml", "data-dir: /a\nhunter2"),
        ("c.yaml", 'data-dir: "/a\nticket: "hunter2"'),
        ("c.toml", "phrase: hunter2"),
        ("c.toml", 'phrase "hunter2"'),
        ("c.toml", 'phrase =\n  "hunter2"'),
        ("c.yaml", "a: b\nticket:\nhunter2"),
        ("c.toml", 'phrase = "a hunter2'),
        ("c.toml", 'phrase = "a"hunter2"'),
        ("c.toml", 'phrase = """\nhunter2'),
        ("c.toml", 'phrase = [hunter2\nticket = "hunter2"'),
        ("c.toml", 'a = "open\nphrase = "hunter2"'),
        ("c.toml", 'a = """open\nphrase = "hunter2"'),
        ("c.toml", "endpoint = https://u:a#hunter2@example.com"),
        ("c.toml", "endpoint = https://x-ticket:hunter2@example.com"),
        ("c.yaml", "ticket: hunter2: b"),
        ("c.yaml", "ticket: *hunter2"),
        ("c.yaml", 'ticket: "hunter2\\hunter2"'),
        ("c.toml", 'ticket = "hunter2\\hunter2"'),
        ("c.yaml", "ticket: @hunter2"),
        ("c.yaml", "ticket: |hunter2"),
        ("c.toml", 'ticket\xc2\xa0= "hunter2"'),
        ("c.yaml", "ticket=hunter2"),
        ("c.yaml", 'ticket: "hunter2\nagent-ticket: "hunter2"'),
        ("c.yaml", "a: [open\nticket: hunter2"),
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
        ("c.toml", 'sandbox_image = "r:5000/pause@sha256:ab"\n[grpc]\n"\\u0061ddress" = """\n/s"""\n'),
        ("c.yaml", "a: &1 /srv\ndata-dir: *1\nkubelet-arg+:\n- cgroup-driver=cgroupfs\n"),
        ("c.json", '{"runtimes": {"my one": {"Path"\n: "/a b"}}, "debug": true}'),
        ("c.tmpl", '{{- if hasKey $.A "base" }}\n{{ $b := lower .B | upper }}{{ else if (trim .C) }}{{end}}'),
        ("/etc/sysctl.conf", "-fs/inotify/max_user_instances = 128\n"),
    ],
)
def test_what_gpunode_reads_or_compares_is_left_alone(path, text):
    assert mask(path, text) == (text, {})


@pytest.mark.parametrize(
    ("path", "text", "shown"),
    [
        (
            "/etc/a.env",
            "# hunter2\nA='a hunter2' \\\n hunter2\nPATH=/bin",
            "# ***\nA=*** \\\n ***\nPATH=/bin",
        ),
        ("/etc/systemd/a.service", "[Service]\nExecStart=/a hunter2\n", "[Service]\nExecStart=***\n"),
        (
            "/m/args/kubelet",
            "--root-dir /k\n--node-labels=hunter2 # -c hunter2",
            "--root-dir /k\n--node-labels=*** # ***",
        ),
        ("/etc/sysctl.d/a.conf", "; hunter2\nkernel.x = hunter2\n", "; ***\nkernel.x = ***\n"),
        ("/etc/modprobe.d/a.conf", "options a key=hunter2\n", "***\n"),
        ("/etc/apt/sources.list.d/a.list", "deb https://example.com/hunter2 /\n", "***\n"),
        (
            "/opt/wrapper",
            "#!/bin/sh\nA=hunter2 XDG_CONFIG_HOME=/a b",
            "#!/bin/sh\nA=*** XDG_CONFIG_HOME=/a ***",
        ),
    ],
)
def test_a_file_of_lines_shows_its_names_and_the_harmless_values(path, text, shown):
    assert starred(mask(path, text)[0]) == shown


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
any_path = st.sampled_from(["c.toml", "c.yaml", "c.tmpl", "c.env", "c"])
words = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
passwords = st.tuples(words, words).map("hunter2".join)


@examples
@given(any_path, anything)
def test_any_text_comes_back_exactly(path, text):
    masked, hidden = mask(path, text)
    assert set(PLACEHOLDER.findall(masked)) == set(hidden)
    assert refill(path, masked, text) == text


@examples
@given(passwords, words)
def test_any_password_is_hidden_whatever_stands_before_it(password, other):
    variable = toml.literal("B=" + password.replace("\n", ""))
    for path, parse, text in [
        ("c.toml", toml.parse, f"a = {toml.literal(other)}\nb = {toml.literal(password)}\nroot = '1'\n"),
        (
            "c.toml",
            toml.parse,
            f"a = [{toml.literal(other)}, {variable}]\nroot = '1'",
        ),
        ("c.yaml", yaml.parse_mapping, f"a: {json.dumps(other)}\nb: {json.dumps(password)}\nroot: 1\n"),
        ("c.json", json.loads, json.dumps({"a": other, "b": password, "root": "1"})),
    ]:
        masked, _ = mask(path, text)
        assert "hunter2" not in masked
        assert parse(masked)["root"] == "1"


def shape(value):
    if isinstance(value, dict):
        return [shape(item) for item in value.values()]
    return list(map(shape, value)) if isinstance(value, list) else isinstance(value, str)


def verdict(parse, text):
    try:
        return shape(parse(from_wire(text)))
    except BadFileError:
        return "invalid"


SAMPLES = [
    (
        "c.toml",
        toml.parse,
        '# a\nimports = ["a", \'b\'] # c\n[d."e f"]\ng = { h = 1.5, i = [12, """j\nk"""] }\nl = "m"\n',
    ),
    (
        "c.json",
        json_format.parse,
        '{"ab": ["cd", 12, true],\n "runtimes": {"ef": {"path": "/g", "hi": "jk"}}}\n',
    ),
    ("c.yaml", yaml.parse_mapping, "# a\nbc: de\nfg:\n- hi: 'jk'\n  lm: [no, \"pq\"]\nrs: |\n  tu\n"),
]


@pytest.mark.parametrize(("path", "parse", "text"), SAMPLES)
def test_a_mistake_of_one_character_breaks_the_masked_file_only_if_it_breaks_the_file(path, parse, text):
    for place in range(len(text)):
        for mistake in ("", *"\"'\\#=:,[]{} \nx\xe9"):
            mistyped = text[:place] + mistake + text[place + (not mistake) :]
            assert verdict(parse, mask(path, mistyped)[0]) == verdict(parse, mistyped), mistyped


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
    assert "918273645" not in json.dumps(shareable(tree.plan().host.snapshot))
    tree.apply()
    assert "password = 918273645" in tree.read(CONTAINERD_CONFIG)


def test_a_saved_placeholder_says_nothing_of_its_secret(tree):
    def saved(secret):
        tree.write(CONTAINERD_CONFIG, f'a = "{secret}"\nb = {len(secret) * 1111}\n')
        return shareable(tree.plan().host.snapshot)["files"][CONTAINERD_CONFIG]

    assert saved("one") == saved("another")


def test_a_placeholder_from_another_file_is_never_written():
    masked, _ = mask("a.toml", 'password = "one"\n')
    with pytest.raises(Failure, match="could not restore a secret"):
        refill("b.toml", masked, 'password = "two"\n')


def test_a_placeholder_never_names_a_file(tree):
    tree.write(CONTAINERD_CONFIG, 'imports = ["u:hunter2@a.toml"]\n')
    assert "masked as a secret" in tree.finding("config-file-unreadable").evidence
    with pytest.raises(Failure, match="masked part of the name"):
        refill(f"/srv/{LOOKALIKE}/config.toml", "", "")


def test_a_fix_that_would_copy_a_secret_to_another_file_is_withheld_in_the_plan(tree):
    runc = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\n"
    tree.write(CONTAINERD_CONFIG, f'version = 3\nimports = ["a.toml"]\n{runc}SystemdCgroup = true\n')
    tree.write("/etc/containerd/a.toml", f"version = 3\n{runc}Token = 'hunter2'\n")
    assert "a secret from another file" in tree.finding("runtime-not-registered").blocked_reason


def crio_with_a_variable(tree, mode):
    entry = '[crio.runtime.runtimes.runc]\nmonitor_env = ["PATH=/usr/bin", "SITE=hunter2"]\n'
    return tree.program(RUNTIME).write("/etc/crio/crio.conf", entry, mode)


@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_a_masked_value_is_copied_to_a_new_file_that_is_as_private_as_its_own(tree, mode):
    report = crio_with_a_variable(tree, mode).apply(runtimes="crio")
    assert report.applied and "hunter2" not in report.model_dump_json()
    assert '"SITE=hunter2"' in tree.read(CRIO_DROP_IN)
    assert tree.path(CRIO_DROP_IN).stat().st_mode & 0o777 == mode


def test_a_masked_value_is_not_copied_from_a_private_file_to_a_public_one(tree):
    report = crio_with_a_variable(tree, 0o600).write(CRIO_DROP_IN, "# mine\n").apply(runtimes="crio")
    assert "not everyone may read" in report.message and tree.read(CRIO_DROP_IN) == "# mine\n"


@pytest.mark.parametrize(
    ("log", "scrubbed"),
    [
        (
            'failed token=abc password: "d e" at https://u:f@h',
            "failed token=*** password: *** at https://u:***@h",
        ),
        ('Get "https://h/v2?sig=abc": EOF', 'Get "https://h/v2?sig=***": EOF'),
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
        (
            "refused Zm9vYmFyQmF6MTIzNDU2Nzg5 for 0a1b2c3d4e5f6a7b8c9d0e",
            "refused *** for 0a1b2c3d4e5f6a7b8c9d0e",
        ),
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
    """At this size, a pattern that scans the rest of the text again from each place takes half a minute."""
    text = "token = " + piece * (50_000 // len(piece))
    started = time.process_time()
    for path in ("c.toml", "c.yaml", "c.tmpl", "c.env"):
        mask(path, text)
    scrub(text)
    assert time.process_time() - started < 4


@pytest.mark.parametrize(
    "key", [key for key in TYPES if key.rpartition(".")[2] not in (*COMMON_WORDS, "environment")]
)
def test_a_key_of_the_toolkit_can_be_evaluated_in_the_wrong_table_too(key):
    text = f'[nvidia-ctk]\n{key.rpartition(".")[2]} = ["runc"]\n'
    assert mask("/etc/nvidia-container-runtime/config.toml", text)[0] == text


@pytest.mark.parametrize("before", ["[ -d /x ] &&", "set -e;", "("])
def test_a_wrappers_choice_of_directory_is_shown_after_any_operator(before):
    script = f"#!/bin/sh\n{before}XDG_CONFIG_HOME=/opt/cfg exec /usr/bin/nvidia-container-runtime\n"
    assert "XDG_CONFIG_HOME=/opt/cfg " in mask("/usr/bin/wrapper", script)[0]
