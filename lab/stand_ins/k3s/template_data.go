package main

import (
	"os"
	"path/filepath"
)

// These are structs, as in the original: a template that names a field that does not exist must fail, and
// `index .ExtraRuntimes "absent"` must give an empty struct, which `if` takes for true.
type TemplateData struct {
	NodeConfig            *Node
	ExtraRuntimes         map[string]Runtime
	PrivateRegistryConfig *Registries
	Program               string

	SystemdCgroup, DisableCgroup, IsRunningInUserNS       bool
	EnableUnprivileged, NonrootDevices, NoDefaultEndpoint bool
}

type Runtime struct{ RuntimeType, BinaryName string }

type Node struct {
	DefaultRuntime     string
	SELinux, NoFlannel bool
	Containerd         Containerd
	AgentConfig        Agent
}

type Containerd struct {
	Address, Config, Log, Opt, Registry, Root, State, Template string
	BlockIOConfig, RDTConfig                                   string
}

type Agent struct{ Snapshotter, PauseImage, CNIBinDir, CNIConfDir, ImageServiceSocket string }

type Registries struct {
	Mirrors map[string]struct {
		Endpoints []string          `yaml:"endpoint"`
		Rewrites  map[string]string `yaml:"rewrite"`
	}
	Configs map[string]struct {
		Auth *struct {
			Username, Password, Auth string
			IdentityToken            string `yaml:"identity_token"`
		}
		TLS *struct {
			CAFile             string `yaml:"ca_file"`
			CertFile           string `yaml:"cert_file"`
			KeyFile            string `yaml:"key_file"`
			InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
		}
	}
}

func newTemplateData(options Options, runtimes map[string]Runtime) (TemplateData, error) {
	agent := func(path string) string { return filepath.Join(options.dataDir, "agent", path) }
	data := TemplateData{
		NodeConfig: &Node{
			DefaultRuntime: options.defaultRuntime,
			Containerd: Containerd{
				Address:  socket,
				Config:   agent("etc/containerd/config.toml"),
				Log:      agent("containerd/containerd.log"),
				Opt:      agent("containerd"),
				Registry: agent("etc/containerd/certs.d"),
				Root:     agent("containerd"),
				State:    filepath.Dir(socket),
				Template: agent("etc/containerd"),
			},
			AgentConfig: Agent{
				Snapshotter: snapshotterFor(agent("containerd")),
				PauseImage:  "rancher/mirrored-pause:3.6",
				CNIBinDir:   filepath.Join(options.dataDir, "data/current/bin"),
				CNIConfDir:  agent("etc/cni/net.d"),
			},
		},
		ExtraRuntimes:         runtimes,
		PrivateRegistryConfig: &Registries{},
		Program:               program,
		// The original also wants the cpuset controller, which real hosts have and lab nodes lack.
		SystemdCgroup:      os.Getenv("INVOCATION_ID") != "",
		EnableUnprivileged: true,
	}
	if program == "rke2" { // Its network plugins come as charts, and use containerd's own folders.
		data.NodeConfig.NoFlannel = true
		data.NodeConfig.AgentConfig.CNIBinDir, data.NodeConfig.AgentConfig.CNIConfDir = "", ""
	}
	return data, readYAML(options.privateRegistry, data.PrivateRegistryConfig)
}
