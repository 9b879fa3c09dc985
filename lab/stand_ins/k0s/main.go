// A stand-in for k0s: its handling of containerd, and no Kubernetes.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

var generation string // "old" or "new", set by the linker.

const labFolder = "/usr/lib/gpunode-lab"

func isNew() bool { return generation == "new" }

func main() {
	log.SetFlags(0)
	verb := append(os.Args, "")[1]
	switch verb {
	case "version":
		fmt.Println(map[bool]string{false: "v1.33.5+k0s.0", true: "v1.36.2+k0s.0"}[isNew()])
	case "worker", "controller":
		if err := serve(verb, os.Args[2:]); err != nil {
			log.Fatal("Error: ", err)
		}
	default:
		log.Fatalf("Error: unknown command or flag %q", verb)
	}
}

func serve(role string, args []string) error {
	flags := flag.NewFlagSet(role, flag.ExitOnError)
	dataDir := flags.String("data-dir", "/var/lib/k0s", "")
	criSocket := flags.String("cri-socket", "", "")
	withWorker := flags.Bool("enable-worker", false, "")
	single := flags.Bool("single", false, "")
	flags.Parse(args)

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	isWorker := role == "worker" || *withWorker || *single
	if isWorker && isNew() {
		if err := preflight(); err != nil {
			return fmt.Errorf("pre-flight checks failed: %w", err)
		}
	}
	if !isWorker || *criSocket != "" {
		<-stop
		return nil
	}
	if err := stage(filepath.Join(*dataDir, "bin")); err != nil {
		return err
	}
	if err := writeConfig(); err != nil {
		return fmt.Errorf("failed to setup containerd config: %w", err)
	}
	supervise(*dataDir, watchDropIns(), stop)
	return nil
}

// stage unpacks the programs that k0s carries inside itself.
func stage(bin string) error {
	from := labFolder + map[bool]string{false: "/containerd-1.7/", true: "/containerd-2/"}[isNew()]
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	for name, source := range map[string]string{
		"containerd":              from + "containerd",
		"containerd-shim-runc-v2": from + "containerd-shim-runc-v2",
		"ctr":                     from + "ctr",
		"runc":                    labFolder + "/runc-front",
	} {
		os.Remove(filepath.Join(bin, name))
		if err := os.Symlink(source, filepath.Join(bin, name)); err != nil {
			return err
		}
	}
	return os.MkdirAll(runDir, 0o755)
}
