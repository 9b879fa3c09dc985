package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"gopkg.in/yaml.v2"
)

type Options struct{ dataDir, defaultRuntime, privateRegistry string }

var longNames = map[string]string{"c": "config", "d": "data-dir"}

// A flag beats the files, a later file an earlier one, and any of them the environment.
func loadOptions(args []string) (Options, error) {
	values := map[string]string{
		"config":           envOr("CONFIG_FILE", "/etc/rancher/"+program+"/config.yaml"),
		"data-dir":         envOr("DATA_DIR", "/var/lib/rancher/"+program),
		"private-registry": "/etc/rancher/" + program + "/registries.yaml",
	}
	readFlags(args, values)
	for _, file := range configFiles(values["config"]) {
		if err := readFile(file, values); err != nil {
			return Options{}, err
		}
	}
	readFlags(args, values)
	return Options{values["data-dir"], values["default-runtime"], values["private-registry"]}, nil
}

func readFlags(args []string, values map[string]string) {
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		values[longName(name)] = value
	}
}

func configFiles(main string) []string {
	files := []string{main}
	dropIns, _ := os.ReadDir(main + ".d")
	for _, entry := range dropIns {
		if suffix := strings.ToLower(filepath.Ext(entry.Name())); !entry.IsDir() && (suffix == ".yaml" || suffix == ".yml") {
			files = append(files, filepath.Join(main+".d", entry.Name()))
		}
	}
	return files
}

func readFile(path string, values map[string]string) error {
	var settings yaml.MapSlice
	if err := readYAML(path, &settings); err != nil {
		return err
	}
	for _, setting := range settings {
		// Every option here is a plain string, for which the last of several values counts.
		value := setting.Value
		if list, isList := value.([]any); isList && len(list) > 0 {
			value = list[len(list)-1]
		}
		if value == nil {
			value = ""
		}
		values[longName(strings.TrimSuffix(fmt.Sprint(setting.Key), "+"))] = fmt.Sprint(value)
	}
	return nil
}

// An absent file is an empty one.
func readYAML(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	return yaml.Unmarshal(text, into)
}

func longName(name string) string {
	if long, isShort := longNames[name]; isShort {
		return long
	}
	return name
}

func envOr(name, fallback string) string {
	if value := os.Getenv(strings.ToUpper(program) + "_" + name); value != "" {
		return value
	}
	return fallback
}
