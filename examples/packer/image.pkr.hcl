# Bakes a GPU node's image on a Debian or Ubuntu builder that has no GPU. docs/images.md explains it.
#   packer build -var wheel=dist/gpunode-VERSION-py3-none-any.whl -var host=... -var user=... -var key=... .

variable "wheel" { type = string }
variable "host" { type = string }
variable "user" { type = string }
variable "key" { type = string }

# This source only logs in to a machine that runs already. Put your cloud's or hypervisor's in its place.
source "null" "builder" {
  ssh_host             = var.host
  ssh_username         = var.user
  ssh_private_key_file = var.key
}

build {
  sources = ["source.null.builder"]

  provisioner "file" {
    sources     = [var.wheel, "${path.root}/inventory.py"]
    destination = "/var/tmp/"
  }

  provisioner "shell" {
    execute_command = "sudo sh -eu {{ .Path }}"
    inline = [
      # cloud-init may still be changing apt's sources. Its own warnings are no reason to stop.
      "! command -v cloud-init || cloud-init status --wait || true",
      "apt-get update",
      "DEBIAN_FRONTEND=noninteractive apt-get install -y python3-venv",
      "python3 -m venv /opt/gpunode-build",
      "/opt/gpunode-build/bin/pip install --no-cache-dir /var/tmp/gpunode-*.whl",
      "/opt/gpunode-build/bin/gpunode bootstrap /var/tmp/inventory.py -y",
      "rm -r /opt/gpunode-build /var/tmp/gpunode-*.whl /var/tmp/inventory.py",
    ]
  }
}
