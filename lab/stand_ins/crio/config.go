package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/BurntSushi/toml"
)

const (
	usualFile  = "/etc/crio/crio.conf"
	pauseImage = "registry.k8s.io/pause:3.10.1"
)

type Handler struct {
	Path          string   `toml:"runtime_path"`
	Type          string   `toml:"runtime_type"`
	Root          string   `toml:"runtime_root"`
	Monitor       string   `toml:"monitor_path,omitempty"`
	MonitorCgroup string   `toml:"monitor_cgroup,omitempty"`
	MonitorEnv    []string `toml:"monitor_env,omitempty"`
}

type Config struct {
	Crio struct {
		API struct {
			Listen string `toml:"listen"`
		} `toml:"api"`
		Runtime struct {
			Default       string              `toml:"default_runtime"`
			CgroupManager string              `toml:"cgroup_manager"`
			LogSizeMax    int                 `toml:"log_size_max"`
			Seccomp       string              `toml:"seccomp_profile"`
			DefaultEnv    []string            `toml:"default_env"`
			Handlers      map[string]*Handler `toml:"runtimes"`
		} `toml:"runtime"`
		Image struct {
			Pause string `toml:"pause_image"`
		} `toml:"image"`
	} `toml:"crio"`
}

// The decoder is the original's, so a later table replaces a whole handler here too.
func loadConfig() (*Config, error) {
	config := &Config{}
	config.Crio.API.Listen = "/var/run/crio/crio.sock"
	config.Crio.Image.Pause = pauseImage
	runtime := &config.Crio.Runtime
	runtime.CgroupManager, runtime.LogSizeMax = "systemd", -1
	runtime.Handlers = map[string]*Handler{"crun": {}}

	var paths []string
	if _, err := os.Stat(*configFile); err == nil || (*configFile != usualFile && *configFile != "") {
		paths = append(paths, *configFile)
	}
	filepath.Walk(*configFolder, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	for _, path := range paths {
		if _, err := toml.DecodeFile(path, config); err != nil {
			return nil, fmt.Errorf("unable to decode configuration %s: %w", path, err)
		}
	}
	if runtime.Default == "" {
		runtime.Default = "crun"
	}
	return config, nil
}

func (c *Config) checkDefault() error {
	runtime := c.Crio.Runtime
	if runtime.Handlers[runtime.Default] == nil {
		return fmt.Errorf("default_runtime set to %q, but no runtime entry table was found", runtime.Default)
	}
	if runtime.LogSizeMax >= 0 && runtime.LogSizeMax < 8192 {
		return fmt.Errorf("log size max should be negative or >= 8192")
	}
	return nil
}

// As in the original, a profile that is missing gives way to the built-in one.
func (c *Config) loadSeccompProfile() error {
	if text, err := os.ReadFile(c.Crio.Runtime.Seccomp); err == nil && !json.Valid(text) {
		return fmt.Errorf("validating runtime config: unable to load seccomp profile: decoding seccomp profile failed")
	}
	return nil
}

func program(path, name string) (string, error) {
	if path == "" {
		return exec.LookPath(name)
	}
	_, err := os.Stat(path)
	return path, err
}

func (c *Config) dropBrokenHandlers() (err error) {
	for name, handler := range c.Crio.Runtime.Handlers {
		handler.Path, err = program(handler.Path, name)
		if handler.Type != "" && handler.Type != "oci" {
			err = fmt.Errorf("invalid `runtime_type` %q for runtime %q", handler.Type, name)
		}
		if err != nil && name == c.Crio.Runtime.Default {
			return fmt.Errorf("runtime validation: %w", err)
		} else if err != nil {
			delete(c.Crio.Runtime.Handlers, name)
		}
	}
	return nil
}

func (c *Config) fillInMonitors() (err error) {
	for name, handler := range c.Crio.Runtime.Handlers {
		if handler.Monitor, err = program(handler.Monitor, "conmon"); err != nil {
			return fmt.Errorf("failed to translate monitor fields for runtime %s: %w", name, err)
		}
		if handler.MonitorCgroup == "" {
			handler.MonitorCgroup = "system.slice"
		} else if handler.MonitorCgroup != "pod" && filepath.Ext(handler.MonitorCgroup) != ".slice" {
			return fmt.Errorf("conmon cgroup should be 'pod' or a systemd slice")
		}
	}
	return nil
}

func (c *Config) handler(name string) (*Handler, error) {
	if name == "" {
		name = c.Crio.Runtime.Default
	}
	if handler := c.Crio.Runtime.Handlers[name]; handler != nil {
		return handler, nil
	}
	return nil, fmt.Errorf("failed to find runtime handler %s from runtime list %v", name, c.Crio.Runtime.Handlers)
}
