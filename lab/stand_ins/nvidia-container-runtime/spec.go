package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// Spec is an OCI spec twice over: typed for the fields that are read, untyped so that a save loses nothing.
type Spec struct {
	Process struct {
		Env          []string
		Capabilities struct{ Bounding []string }
	}
	Root   struct{ Path string }
	Mounts []struct{ Source, Destination string }
	Linux  struct{ Devices []struct{ Path string } }

	whole      map[string]any
	addedRules int
}

func loadSpec(path string) (*Spec, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	spec := &Spec{}
	if err := json.Unmarshal(text, spec); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return spec, decoder.Decode(&spec.whole)
}

func (s *Spec) save(path string) error {
	text, err := json.Marshal(s.whole)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

func (s *Spec) env(name string) (value string) {
	for _, entry := range s.Process.Env {
		if key, rest, _ := strings.Cut(entry, "="); key == name {
			value = rest
		}
	}
	return value
}

func (s *Spec) setEnv(name, value string) {
	env := []string{name + "=" + value}
	for _, entry := range s.Process.Env {
		if !strings.HasPrefix(entry, name+"=") {
			env = append(env, entry)
		}
	}
	if process, exists := s.whole["process"].(map[string]any); exists {
		process["env"] = env
	}
}

// runc makes the folder for any mount at or under it.
func (s *Spec) hasEtc(bundle string) bool {
	for _, mount := range s.Mounts {
		if strings.HasPrefix(mount.Destination+"/", "/etc/") {
			return true
		}
	}
	if filepath.IsAbs(s.Root.Path) {
		bundle = ""
	}
	return exists(filepath.Join(bundle, s.Root.Path, "etc"))
}

// Docker adds the hook for `--gpus`. The runtime serves that request itself.
func (s *Spec) dropLegacyHook() {
	hooks, _ := s.whole["hooks"].(map[string]any)
	prestart, _ := hooks["prestart"].([]any)
	kept := []any{}
	for _, hook := range prestart {
		if path, _ := hook.(map[string]any)["path"].(string); filepath.Base(path) != "nvidia-container-runtime-hook" {
			kept = append(kept, hook)
		}
	}
	if prestart != nil {
		hooks["prestart"] = kept
	}
}

func (s *Spec) bindReadOnly(source, destination string) {
	options := []string{"ro", "nosuid", "nodev", "rbind", "rprivate"}
	appendAt(s.whole, map[string]any{"source": source, "destination": destination, "options": options}, "mounts")
}

func (s *Spec) addDevice(path string, major, minor uint64) {
	for _, device := range s.Linux.Devices {
		if device.Path == path {
			return
		}
	}
	node := map[string]any{"path": path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666}
	rule := map[string]any{"allow": true, "type": "c", "major": major, "minor": minor, "access": "rwm"}
	appendAt(s.whole, node, "linux", "devices")
	appendAt(s.whole, rule, "linux", "resources", "devices")
	s.addedRules++
}

// The nodes stay, and the container's cgroup denies them.
func (s *Spec) dropAddedDeviceRules() {
	if s.addedRules > 0 {
		resources := s.whole["linux"].(map[string]any)["resources"].(map[string]any)
		rules := resources["devices"].([]any)
		resources["devices"] = rules[:len(rules)-s.addedRules]
	}
}

func appendAt(object map[string]any, item any, keys ...string) {
	if len(keys) == 1 {
		list, _ := object[keys[0]].([]any)
		object[keys[0]] = append(list, item)
		return
	}
	child, exists := object[keys[0]].(map[string]any)
	if !exists {
		child = map[string]any{}
		object[keys[0]] = child
	}
	appendAt(child, item, keys[1:]...)
}
