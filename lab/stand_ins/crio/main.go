// A stand-in for CRI-O 1.34: its files, its socket, its reload, and pods through the real conmon.
package main

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c"
)

const version = "1.34.3"

func option(name, variable, usual string) *string {
	if value, isSet := os.LookupEnv(variable); isSet {
		usual = value
	}
	return flag.String(name, usual, "")
}

var (
	configFile     = option("config", "CONTAINER_CONFIG", usualFile)
	configFolder   = option("config-dir", "CONTAINER_CONFIG_DIR", usualFile+".d")
	listen         = option("listen", "CONTAINER_LISTEN", "")
	defaultRuntime = option("default-runtime", "CONTAINER_DEFAULT_RUNTIME", "")
	showsVersion   = flag.Bool("version", false, "")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "level=fatal msg=%q\n", err)
		os.Exit(1)
	}
}

func run() error {
	config, err := loadConfig()
	if *showsVersion || (err == nil && flag.Arg(0) == "version") {
		fmt.Println("crio version " + version)
		return nil
	}
	if err != nil {
		return err
	}
	if *listen != "" {
		config.Crio.API.Listen = *listen
	}
	if *defaultRuntime != "" {
		config.Crio.Runtime.Default = *defaultRuntime
	}
	// As in the original, `config` looks at no binary.
	if err := config.checkDefault(); err != nil || flag.Arg(0) == "config" {
		return err
	}
	if flag.NArg() > 0 {
		return fmt.Errorf("command %q not supported", flag.Arg(0))
	}
	if err := config.dropBrokenHandlers(); err != nil {
		return err
	}
	if err := config.loadSeccompProfile(); err != nil {
		return err
	}
	if err := config.fillInMonitors(); err != nil {
		return err
	}
	return serve(config)
}

func serve(config *Config) error {
	socket := config.Crio.API.Listen
	os.MkdirAll(exits, 0o755)
	os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := &Server{started: config}
	server.shown.Store(config)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		for range hangUps {
			server.reload()
		}
	}()
	if systemd, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		systemd.Write([]byte("READY=1"))
	}
	os.Unsetenv("NOTIFY_SOCKET") // runc would take it for the container's.
	return http.Serve(listener, h2c.NewHandler(server, &http2.Server{}))
}
