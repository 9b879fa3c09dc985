import json

from gpunode.snapshot.export import shareable


def test_the_variables_of_containers_conf_keep_their_passwords_on_the_host(host):
    variables = ["DB_PASS=hunter2", "MYSQL_PWD=hunter2", "HF_TOKEN=hunter2", "GPU_PASSTHROUGH=on", "PWD=/w"]
    host.write("/etc/containers/containers.conf", f"[containers]\nenv = {json.dumps(variables)}\n")
    saved = json.dumps(shareable(host.plan().node.snapshot))
    assert "hunter2" not in saved and "GPU_PASSTHROUGH=on" in saved and "PWD=/w" in saved
