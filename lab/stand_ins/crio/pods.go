package main

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	exits = "/var/run/crio/exits"
	image = "/usr/lib/gpunode-lab/image"
	note  = "io.kubernetes.cri-o."
)

func bundle(id string) string { return "/run/containers/storage/vfs-containers/" + id + "/userdata" }
func lasting(id string) string {
	return "/var/lib/containers/storage/vfs-containers/" + id + "/userdata"
}

func newID() string {
	id := make([]byte, 32)
	rand.Read(id)
	return hex.EncodeToString(id)
}

func save(id string, spec Object) error {
	text, err := json.Marshal(spec)
	for _, folder := range []string{bundle(id), lasting(id)} {
		if os.MkdirAll(folder, 0o700); err == nil {
			err = os.WriteFile(folder+"/config.json", text, 0o644)
		}
	}
	return err
}

func noteOf(id, name string) string {
	var spec struct{ Annotations map[string]string }
	text, _ := os.ReadFile(bundle(id) + "/config.json")
	json.Unmarshal(text, &spec)
	return spec.Annotations[note+name]
}

// Like the original's on the node's network, a pod has no process of its own.
func (s *Server) runPod(handler string, config Message) (string, error) {
	if _, err := s.started.handler(handler); err != nil {
		return "", err
	}
	id := newID()
	if err := save(id, Object{"annotations": annotations("sandbox", id, "RuntimeHandler", handler)}); err != nil {
		return "", err
	}
	return id, os.WriteFile(bundle(id)+"/pod", config, 0o600)
}

// The pods that have all of these labels.
func listPods(labels []Message) (reply Message) {
	const notReady = 1
	files, _ := filepath.Glob(bundle("*") + "/pod")
	for _, file := range files {
		id := filepath.Base(filepath.Dir(filepath.Dir(file)))
		config, _ := os.ReadFile(file)
		pod, matches := Message{}.with(1, id).with(2, Message(config).text(1)), true
		if _, err := os.Stat(bundle(id) + "/stopped"); err == nil {
			pod = pod.withNumber(3, notReady)
		}
		for _, label := range labels {
			matches = matches && bytes.Contains(config, label)
		}
		if matches {
			reply = reply.with(1, string(pod))
		}
	}
	return reply
}

func (s *Server) handlerOf(pod string) (*Handler, string, error) {
	handler, err := s.started.handler(noteOf(pod, "RuntimeHandler"))
	if err != nil || handler.Root == "" {
		return handler, "--root=/run/crun", err
	}
	return handler, "--root=" + handler.Root, nil
}

func (s *Server) create(pod string, container, sandbox Message) (string, error) {
	id := newID()
	handler, root, err := s.handlerOf(pod)
	if err == nil {
		err = save(id, newSpec(id, pod, container, sandbox))
	}
	if err == nil {
		err = exec.Command("cp", "-a", image, rootfs(id)).Run()
	}
	if err != nil {
		return "", err
	}
	pipe, _ := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	ours, theirs := os.NewFile(uintptr(pipe[0]), ""), os.NewFile(uintptr(pipe[1]), "")
	defer ours.Close()
	monitor := exec.Command("systemd-run", "--quiet", "--scope", "--unit=crio-conmon-"+id, handler.Monitor,
		"-b", bundle(id), "-c", id, "-u", id, "-n", id, "-p", bundle(id)+"/pidfile", "--persist-dir", lasting(id),
		"-l", sandbox.text(3)+"/"+container.text(11), "--exit-dir", exits, "--socket-dir-path", filepath.Dir(exits),
		"-r", handler.Path, "--runtime-arg", root, "-s")
	monitor.Env = append([]string{"_OCI_SYNCPIPE=3"}, handler.MonitorEnv...)
	monitor.ExtraFiles = []*os.File{theirs}
	err = monitor.Run()
	theirs.Close()
	var result struct {
		Pid, Data int
		Message   string
	}
	if json.NewDecoder(ours).Decode(&result); result.Pid <= 0 && result.Data <= 0 {
		return "", fmt.Errorf("container create failed: %s (%v)", result.Message, err)
	}
	return id, nil
}

// The handler is looked up anew each time, as the original does after a restart.
func (s *Server) runtime(id string, command ...string) error {
	handler, root, err := s.handlerOf(noteOf(id, "SandboxID"))
	if err != nil {
		return err
	}
	args := append(append([]string{root, "--systemd-cgroup"}, command...), id)
	if output, err := exec.Command(handler.Path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w", output, err)
	}
	return nil
}

func (s *Server) stopPod(pod string) error {
	os.WriteFile(bundle(pod)+"/stopped", nil, 0o600)
	bundles, _ := filepath.Glob(bundle("*"))
	for _, folder := range bundles {
		if id := filepath.Base(filepath.Dir(folder)); id != pod && noteOf(id, "SandboxID") == pod {
			if err := s.runtime(id, "delete", "--force"); err != nil {
				return err
			}
			os.RemoveAll(filepath.Dir(folder))
			os.RemoveAll(filepath.Dir(lasting(id)))
		}
	}
	return nil
}

func status(id string) Message {
	const running, exited = 1, 2
	state := Message{}.withNumber(3, running)
	if text, err := os.ReadFile(exits + "/" + id); err == nil {
		code, _ := strconv.Atoi(string(text))
		state = Message{}.withNumber(3, exited).withNumber(7, uint64(code))
	}
	pid, _ := os.ReadFile(bundle(id) + "/pidfile")
	info := Message{}.with(1, "info").with(2, fmt.Sprintf(`{"pid": %s}`, pid))
	return Message{}.with(1, string(state)).with(2, string(info))
}
