# What gpunode does to the benchmark's nodes. Keep deploy.py in step.
- name: Let containerd's pods use the GPUs
  hosts: all
  become: true
  tasks:
    - name: Require the toolkit
      ansible.builtin.stat:
        path: /usr/bin/nvidia-container-runtime
        get_checksum: false
        get_mime: false
        get_attributes: false
      register: runtime
      failed_when: not runtime.stat.exists

    - name: Accept GPU requests by volume mount
      ansible.builtin.lineinfile:
        path: /etc/nvidia-container-runtime/config.toml
        regexp: ^#?accept-nvidia-visible-devices-as-volume-mounts
        line: accept-nvidia-visible-devices-as-volume-mounts = true
      notify: Check NVML in a container

    - name: Register the nvidia handler
      ansible.builtin.blockinfile:
        path: /etc/containerd/config.toml
        block: "{{ lookup('ansible.builtin.file', 'nvidia-handler.toml') }}"
        validate: containerd --config %s config dump
      notify: [Restart containerd, Check NVML in a container]

    - name: Make the folders of the script and its udev rule
      ansible.builtin.file:
        path: "{{ item }}"
        state: directory
        mode: "755"
      loop: [/etc/gpunode, /etc/udev/rules.d]

    - name: Install the script that makes device nodes, its unit and its udev rule
      ansible.builtin.template:
        src: ../../templates/gpunode-devices.{{ item.key }}.j2
        dest: "{{ item.value }}"
        mode: "644"
      vars:
        quoted_root: ""
        use_links: false
        char_links: true
        script: /etc/gpunode/devices.sh
        service: gpunode-devices.service
        engines: [containerd.service]
      with_dict:
        sh: /etc/gpunode/devices.sh
        service: /etc/systemd/system/gpunode-devices.service
        rules: /etc/udev/rules.d/71-gpunode-devices.rules

    - name: Run the script at boot
      ansible.builtin.systemd_service:
        name: gpunode-devices.service
        enabled: true

    # One task is cheaper than a loop over the nodes and their links.
    - name: Make the device nodes and their links
      ansible.builtin.command: sh /etc/gpunode/devices.sh
      changed_when: false

    - name: Keep containerd running
      ansible.builtin.systemd_service:
        name: containerd.service
        state: started

    - name: Check NVML on the host
      ansible.builtin.command: nvidia-smi -L
      register: gpus
      changed_when: false
      failed_when: gpus.rc != 0 or gpus.stdout_lines | length != gpu_count

  handlers:
    - name: Restart containerd
      ansible.builtin.systemd_service:
        name: containerd.service
        state: restarted

    - name: Check NVML in a container
      ansible.builtin.command: >-
        ctr -n k8s.io run --rm --runc-binary /usr/bin/nvidia-container-runtime
        --env NVIDIA_VISIBLE_DEVICES=all {{ check_image }} gpu-check nvidia-smi -L
      changed_when: false
