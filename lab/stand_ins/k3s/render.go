package main

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"text/template"
)

//go:embed base-*.tmpl
var bases embed.FS

var importsLine = regexp.MustCompile(`(?m)^imports = .*\n`)

var userTemplates = map[int]string{2: "config.toml.tmpl", 3: "config-v3.toml.tmpl"}

// The result is not checked: containerd does that.
func writeContainerdConfig(data TemplateData) error {
	paths := data.NodeConfig.Containerd
	version, text, err := chooseTemplate(paths.Template)
	if err != nil {
		return err
	}
	base, _ := bases.ReadFile(fmt.Sprintf("base-v%d.tmpl", version))
	if !release.importsDropIns {
		base = importsLine.ReplaceAll(base, nil)
	}
	base = bytes.ReplaceAll(base, []byte("HAS_CONTAINERD_2"), []byte(fmt.Sprint(release.configVersions[0] >= 3)))
	// A syntax error in the user's template is a panic in the original too.
	compiled := template.Must(template.New("compiled_template").Funcs(templateFunctions()).Parse(text))
	template.Must(compiled.New("base").Parse(string(base)))
	var rendered bytes.Buffer
	if err := compiled.Execute(&rendered, data); err != nil {
		return err
	}
	if err := os.MkdirAll(paths.Template, 0o700); err != nil {
		return err
	}
	return os.WriteFile(paths.Config, rendered.Bytes(), 0o644)
}

func chooseTemplate(folder string) (version int, text string, err error) {
	for _, version := range release.configVersions {
		path := filepath.Join(folder, userTemplates[version])
		if text, err := os.ReadFile(path); !os.IsNotExist(err) {
			logf("info", "Using containerd config template at %s", path)
			return version, string(text), err
		}
	}
	return release.configVersions[0], `{{ template "base" . }}`, nil
}

func templateFunctions() template.FuncMap {
	functions := template.FuncMap{"deschemify": func(address string) string { return address }}
	if release.configVersions[0] >= 3 {
		functions["toJson"] = func(value any) (string, error) {
			text, err := json.Marshal(value)
			return string(text), err
		}
	}
	return functions
}
