package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// superviseContainerd lives as long as containerd does. Shims, and so containers, outlive both.
func superviseContainerd(paths Containerd) error {
	args := []string{"-c", paths.Config, "-a", paths.Address, "--state", paths.State, "--root", paths.Root}
	log, err := os.OpenFile(paths.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	logf("info", "Logging containerd to %s", paths.Log)
	logf("info", "Running containerd %s", strings.Join(args, " "))

	notifySocket := os.Getenv("NOTIFY_SOCKET")
	os.Unsetenv("NOTIFY_SOCKET")
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)

	containerd := exec.Command("containerd", args...)
	containerd.Stdout, containerd.Stderr = log, log
	containerd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // The death signal follows the thread that forked.
	if err := containerd.Start(); err != nil {
		return err
	}
	if program == "k3s" {
		if err := hideArgumentsOf(containerd.Process.Pid); err != nil {
			return err
		}
	}
	exited := make(chan error)
	go func() { exited <- containerd.Wait() }()
	go notifyWhenReady(notifySocket)

	select {
	case err := <-exited:
		return fmt.Errorf("containerd exited: %v", err)
	case <-stop:
		containerd.Process.Kill()
		<-exited
		return nil
	}
}

var criLoaded = regexp.MustCompile(`(?m)^io\.containerd\.grpc\.v1 +cri +\S+ +ok`)

// Like the original, this waits for ever on a containerd that runs without its CRI plugin.
func notifyWhenReady(notifySocket string) {
	for pause := 50 * time.Millisecond; ; {
		time.Sleep(pause)
		if connection, err := net.Dial("unix", socket); err == nil {
			connection.Close()
			if plugins, _ := exec.Command("ctr", "--address", socket, "plugins", "ls").Output(); criLoaded.Match(plugins) {
				break
			}
			logf("info", "Waiting for containerd startup: unknown service runtime.v1.RuntimeService")
			pause = time.Second
		}
	}
	logf("info", "containerd is now running")
	if systemd, err := net.Dial("unixgram", notifySocket); err == nil {
		systemd.Write([]byte("READY=1\n"))
		systemd.Close()
	}
}

// overlayfs does not stack on a node's root. Only a scenario's own data folder is on a plain file system.
func snapshotterFor(root string) string {
	const overlayMagic = 0x794c7630
	var info syscall.Statfs_t
	if os.MkdirAll(root, 0o711) == nil && syscall.Statfs(root, &info) == nil && info.Type == overlayMagic {
		return "native"
	}
	return "overlayfs"
}

// hideArgumentsOf gives containerd the bare title that the one built into k3s gives itself.
func hideArgumentsOf(pid int) error {
	const title = "/run/k3s-containerd-title"
	if err := os.WriteFile(title, []byte("containerd \x00"), 0o444); err != nil {
		return err
	}
	return syscall.Mount(title, "/proc/"+strconv.Itoa(pid)+"/cmdline", "", syscall.MS_BIND, "")
}
