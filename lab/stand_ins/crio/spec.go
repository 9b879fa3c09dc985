package main

import "strings"

type Object = map[string]any

func rootfs(id string) string { return lasting(id) + "/rootfs" }

func annotations(kind, pod, name, value string) Object {
	return Object{
		"io.container.manager": "cri-o", note + "ContainerType": kind, note + "SandboxID": pod, note + name: value,
	}
}

// Of a container's configuration it takes the command, the variables and the mounts, but no devices.
func newSpec(id, pod string, container, sandbox Message) Object {
	var args []string
	for _, word := range container.all(3) {
		args = append(args, string(word))
	}
	env := []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	for _, pair := range container.all(6) {
		env = append(env, pair.text(1)+"="+pair.text(2))
	}
	mounts := []Object{
		{"type": "proc", "source": "proc", "destination": "/proc"},
		{"type": "tmpfs", "source": "tmpfs", "destination": "/dev"},
	}
	for _, mount := range container.all(7) {
		mounts = append(mounts, Object{
			"type": "bind", "source": mount.text(2), "destination": mount.text(1), "options": []string{"rbind"},
		})
	}
	name := []string{"k8s", container.text(1, 1), sandbox.text(1, 1), sandbox.text(1, 3), sandbox.text(1, 2), "0"}
	return Object{
		"ociVersion":  "1.0.2",
		"annotations": annotations("container", pod, "Name", strings.Join(name, "_")),
		"root":        Object{"path": rootfs(id)},
		"mounts":      mounts,
		"process":     Object{"args": args, "env": env, "cwd": "/"},
		"linux": Object{
			"cgroupsPath": "kubepods.slice:crio:" + id,
			"namespaces":  []Object{{"type": "pid"}, {"type": "mount"}},
		},
	}
}
