package main

type Spec struct {
	Version string   `json:"cdiVersion" yaml:"cdiVersion"`
	Kind    string   `json:"kind" yaml:"kind"`
	Devices []Device `json:"devices" yaml:"devices"`
	Edits   Edits    `json:"containerEdits" yaml:"containerEdits"`
}

type Device struct {
	Name  string `json:"name" yaml:"name"`
	Edits Edits  `json:"containerEdits" yaml:"containerEdits"`
}

type Edits struct {
	Env    []string `json:"env,omitempty" yaml:"env,omitempty"`
	Nodes  []Node   `json:"deviceNodes,omitempty" yaml:"deviceNodes,omitempty"`
	Hooks  []Hook   `json:"hooks,omitempty" yaml:"hooks,omitempty"`
	Mounts []Mount  `json:"mounts,omitempty" yaml:"mounts,omitempty"`
	GIDs   []uint32 `json:"additionalGids,omitempty" yaml:"additionalGids,omitempty"`
}

type Node struct {
	Path        string `json:"path" yaml:"path"`
	HostPath    string `json:"hostPath,omitempty" yaml:"hostPath,omitempty"`
	Major       uint64 `json:"major,omitempty" yaml:"major,omitempty"`
	Minor       uint64 `json:"minor,omitempty" yaml:"minor,omitempty"`
	FileMode    uint32 `json:"fileMode,omitempty" yaml:"fileMode,omitempty"`
	Permissions string `json:"permissions" yaml:"permissions"`
	GID         uint32 `json:"gid,omitempty" yaml:"gid,omitempty"`
}

type Hook struct {
	Name string   `json:"hookName" yaml:"hookName"`
	Path string   `json:"path" yaml:"path"`
	Args []string `json:"args" yaml:"args"`
}

type Mount struct {
	HostPath      string   `json:"hostPath" yaml:"hostPath"`
	ContainerPath string   `json:"containerPath" yaml:"containerPath"`
	Options       []string `json:"options" yaml:"options"`
}
