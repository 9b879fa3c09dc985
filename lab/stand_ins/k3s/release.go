package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Release is all that differs between the generations.
type Release struct {
	version, goVersion string
	// The folder that stands for the archive inside the original's binary.
	payload string
	// Newest first. The first is also what is rendered when the user has no template.
	configVersions []int
	detectsCDI     bool
	searchesPath   bool
	importsDropIns bool
}

var generation string // Set by the linker.

var release = map[string]Release{
	"old":    {"v1.30.4+k3s1", "go1.22.5", "/usr/lib/gpunode-lab/containerd-1.7", []int{2}, false, false, false},
	"new":    {"v1.33.5+k3s1", "go1.24.6", "/usr/lib/gpunode-lab/containerd-2", []int{3, 2}, true, true, false},
	"newest": {"v1.35.3+k3s1", "go1.25.7", "/usr/lib/gpunode-lab/containerd-2", []int{3, 2}, true, true, true},
}[generation]

var program = "k3s"

// RKE2 is k3s's agent under another name, with a containerd that is a program of its own.
func playRKE2() {
	program = "rke2"
	release.version = strings.Replace(release.version, "+k3s1", "+rke2r1", 1)
}

// containerd and runc live under the data folder, not on the host's PATH.
func extractBinaries(dataDir string) (string, error) {
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(release.version)))
	folder := filepath.Join(dataDir, "data", hash)
	current, link := folder, filepath.Join(dataDir, "data/current")
	if program == "rke2" {
		folder = filepath.Join(dataDir, "data", strings.Replace(release.version, "+", "-", 1)+"-"+hash[:12])
		current, link = filepath.Join(folder, "bin"), filepath.Join(dataDir, "bin")
	}
	if _, err := os.Stat(folder); err != nil {
		logf("info", "Preparing data dir %s", folder)
		const script = `mkdir -p "$1-tmp/bin"
			cp "$2/containerd" "$2/containerd-shim-runc-v2" "$2/ctr" "$1-tmp/bin"
			cp /usr/lib/gpunode-lab/runc-front "$1-tmp/bin/runc"
			mv "$1-tmp" "$1"
			ln -sfn "$3" "$4"`
		extract := exec.Command("/bin/sh", "-ec", script, "sh", folder, release.payload, current, link)
		if output, err := extract.CombinedOutput(); err != nil {
			return "", fmt.Errorf("extracting data: %s", output)
		}
	}
	return filepath.Join(folder, "bin"), nil
}
