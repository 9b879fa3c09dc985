#cloud-config
# Bootstraps a stock Debian or Ubuntu image at its first boot on a GPU machine. docs/images.md explains it.
packages: [python3-venv]

write_files:
  - path: /opt/gpunode/inventory.py
    permissions: "0600"
    content: |
      nodes = [("@local", {"gpu_install_runtime": "containerd", "gpu_allow": "reboot"})]

  # It runs at each boot until the bootstrap has ended well, and so goes on after a reboot.
  - path: /var/lib/cloud/scripts/per-boot/gpunode
    permissions: "0700"
    content: |
      #!/bin/sh -eu
      wheel=https://files.example.com/gpunode-VERSION-py3-none-any.whl
      cd /opt/gpunode
      if [ ! -x bin/gpunode ]; then
          python3 -m venv .
          bin/pip install --no-cache-dir "$wheel"
      fi
      if bin/gpunode bootstrap inventory.py -y --json >report.json; then
          rm "$0"
          exit
      fi
      bin/python - <<'END'
      import json, pathlib, sys
      (host,) = json.loads(pathlib.Path("report.json").read_text())["hosts"]
      if ("reboot", "withheld") not in [(stage["name"], stage["status"]) for stage in host["stages"]]:
          sys.exit(f"The bootstrap failed; see /opt/gpunode/report.json. {host['message'] or ''}")
      END
      # gpunode never reboots the machine that it runs on. The minute lets cloud-init finish.
      shutdown -r +1
