from gpunode.onhost.engines.log_tail import key_lines

FRAMES = """
goroutine 1 [running]:
text/template.Must(...)
\ttext/template/helper.go:26
github.com/k3s-io/k3s/pkg/agent/containerd.(*Writer).write({0xc000092120, 0x2c}, 0x0?)
/go/src/pkg/agent/containerd/config.go:41 +0x1d4
runtime.goexit({})
runtime/asm_amd64.s:1700 +0x1 fp=0xc00 sp=0xc00 pc=0x47
created by main.run in goroutine 1
"""


def test_a_panic_is_reported_by_its_message_and_not_its_stack():
    panic = 'panic: template: compiled_template:1: function "unknown" not defined'
    assert key_lines(f"starting\n{panic}\n" + FRAMES * 50, 6) == ["starting", panic]


def test_a_fatal_line_survives_the_chatter_after_it():
    fatal = 'level=warning msg="failed to load plugin io.containerd.grpc.v1.cri" error="bad (mirrors)"'
    chatter = [f"level=info msg=serving (try {number})" for number in range(9)]
    assert key_lines("\n".join([fatal, *chatter]), 2) == [fatal, *chatter[-2:]]
