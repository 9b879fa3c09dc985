package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml"
)

const (
	rootFile   = "/etc/k0s/containerd.toml"
	dropInDir  = "/etc/k0s/containerd.d"
	dropInGlob = dropInDir + "/*.toml"
	runDir     = "/run/k0s"
	mergedFile = runDir + "/containerd-cri.toml"
	marker     = "# k0s_managed=true"
	pauseImage = "lab.invalid/pause:1"
)

type table = map[string]interface{}

var v2Table = []string{"plugins", "io.containerd.grpc.v1.cri"}

const v2Defaults = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "runc"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
`

const v3Root = `imports = ["` + dropInGlob + `"]
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + pauseImage + `"
[plugins."io.containerd.cri.v1.runtime"]
`

func eachDropIn(visit func(path string, tree *toml.Tree) error) error {
	paths, _ := filepath.Glob(dropInGlob)
	for _, path := range paths {
		tree, err := toml.LoadFile(path)
		if err == nil {
			err = visit(path, tree)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func preflight() error {
	return eachDropIn(func(_ string, tree *toml.Tree) error {
		if version := tree.Get("version"); version != nil && version != int64(3) {
			return fmt.Errorf("unsupported configuration version: expected 3, got %v", version)
		}
		if tree.HasPath(v2Table) {
			return fmt.Errorf("it has a section which is the containerd v1 CRI plugin format")
		}
		return nil
	})
}

func isManaged() bool {
	text, err := os.ReadFile(rootFile)
	for number, line := range strings.Split(string(text), "\n") {
		if strings.TrimSuffix(line, "\r") == marker && (number == 0 || !isNew()) {
			return true
		}
	}
	return os.IsNotExist(err)
}

// The new k0s leaves the drop-ins to containerd. The old one merges those with a CRI table itself.
func writeConfig() error {
	if !isManaged() {
		log.Printf("containerd config file %s is not k0s managed, skipping config generation", rootFile)
		return nil
	}
	if err := os.MkdirAll(dropInDir, 0o755); err != nil {
		return err
	}
	if isNew() {
		return os.WriteFile(rootFile, []byte(marker+"\n"+v3Root), 0o644)
	}
	defaults, _ := toml.Load(v2Defaults)
	merged, imports := defaults.ToMap(), []string{}
	err := eachDropIn(func(path string, tree *toml.Tree) error {
		if tree.HasPath(v2Table) {
			merge(merged, tree.ToMap())
		} else {
			imports = append(imports, path)
		}
		return nil
	})
	if err == nil {
		err = writeTable(mergedFile, "", merged)
	}
	if err != nil {
		return err
	}
	return writeTable(rootFile, marker+"\n", table{"version": 2, "imports": append(imports, mergedFile)})
}

func merge(into, patch table) {
	for key, value := range patch {
		old, wasTable := into[key].(table)
		if inner, isTable := value.(table); wasTable && isTable {
			merge(old, inner)
		} else {
			into[key] = value
		}
	}
}

func writeTable(path, header string, content table) error {
	tree, err := toml.TreeFromMap(content)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(header+tree.String()), 0o644)
}
