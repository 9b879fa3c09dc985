package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Both as in the original.
const (
	debounce = 3 * time.Second
	respawn  = 5 * time.Second
)

// watchDropIns reports once things have been quiet. Any name in the folder counts; attributes do not.
func watchDropIns() <-chan bool {
	changes := make(chan bool, 1)
	events := uint32(syscall.IN_CREATE | syscall.IN_MODIFY | syscall.IN_DELETE | syscall.IN_MOVE)
	watch, err := syscall.InotifyInit1(syscall.IN_CLOEXEC)
	if err == nil {
		_, err = syscall.InotifyAddWatch(watch, dropInDir, events)
	}
	if err != nil {
		log.Print("failed to watch for drop-ins: ", err)
		return changes
	}
	quiet := time.AfterFunc(time.Hour, func() { changes <- true })
	quiet.Stop()
	go func() {
		for buffer := make([]byte, 4096); ; {
			if count, _ := syscall.Read(watch, buffer); count > 0 {
				quiet.Reset(debounce)
			}
		}
	}()
	return changes
}

// supervise outlives containerd, whatever that dies of. containerd has no handler for SIGHUP.
func supervise(dataDir string, changes <-chan bool, stop <-chan os.Signal) {
	var containerd *exec.Cmd
	exited, due := make(chan error, 1), time.After(0)
	for {
		select {
		case <-due:
			containerd = start(dataDir)
			go func(running *exec.Cmd) { exited <- running.Wait() }(containerd)
		case err := <-exited:
			log.Printf("containerd ended (%v); respawning in %s", err, respawn)
			containerd, due = nil, time.After(respawn)
		case <-changes:
			log.Print("restart requested")
			if !isNew() {
				if err := writeConfig(); err != nil {
					log.Print("failed to resolve config: ", err)
					continue
				}
			}
			if containerd != nil {
				containerd.Process.Signal(syscall.SIGHUP)
			}
		case <-stop:
			if containerd != nil {
				containerd.Process.Signal(syscall.SIGTERM)
				<-exited
			}
			return
		}
	}
}

func start(dataDir string) *exec.Cmd {
	containerd := exec.Command(dataDir+"/bin/containerd",
		"--root="+dataDir+"/containerd", "--state="+runDir+"/containerd",
		"--address="+runDir+"/containerd.sock", "--log-level=info", "--config="+rootFile)
	containerd.Dir, containerd.Stdout, containerd.Stderr = dataDir, os.Stderr, os.Stderr
	containerd.Env = append(os.Environ(), "PATH="+dataDir+"/bin:"+os.Getenv("PATH"))
	if err := containerd.Start(); err != nil {
		log.Fatal(err)
	}
	os.WriteFile(runDir+"/containerd.pid", []byte(fmt.Sprintln(containerd.Process.Pid)), 0o644)
	return containerd
}
