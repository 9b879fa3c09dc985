package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync/atomic"

	"github.com/BurntSushi/toml"
)

// As in the original, a reload changes what is shown, and pods go on using what it started with.
type Server struct {
	started *Config
	shown   atomic.Pointer[Config]
}

func (s *Server) reload() {
	config, err := loadConfig()
	if err == nil {
		err = config.dropBrokenHandlers()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "level=error msg=%q\n", "Unable to reload configuration: "+err.Error())
		return
	}
	s.shown.Store(config)
}

func (s *Server) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/config" {
		toml.NewEncoder(reply).Encode(s.shown.Load())
		return
	}
	body, _ := io.ReadAll(request.Body)
	if len(body) < 5 {
		http.NotFound(reply, request)
		return
	}
	reply.Header().Set("Content-Type", "application/grpc")
	answer, err := s.call(path.Base(request.URL.Path), body[5:])
	if err != nil {
		reply.Header().Set("Grpc-Status", "2")
		reply.Header().Set("Grpc-Message", url.PathEscape(err.Error()))
		return
	}
	reply.Header().Set("Trailer", "Grpc-Status")
	reply.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(answer))), answer...))
	reply.Header().Set("Grpc-Status", "0")
}

// The calls that the lab's kubelet and a test container need. The numbers are those of CRI's api.proto.
func (s *Server) call(method string, request Message) (Message, error) {
	id := request.text(1)
	switch method {
	case "Version":
		return Message{}.with(2, "cri-o").with(3, version), nil
	case "ImageStatus":
		if name := request.text(1, 1); !strings.HasPrefix(name, "lab.invalid/") && !strings.Contains(name, "pause:3.") {
			return nil, nil
		}
		return Message{}.with(1, string(Message{}.with(1, "the-one-image"))), nil
	case "RunPodSandbox":
		id, err := s.runPod(request.text(2), Message(request.text(1)))
		return Message{}.with(1, id), err
	case "ListPodSandbox":
		return listPods(Message(request.text(1)).all(3)), nil
	case "CreateContainer":
		id, err := s.create(id, Message(request.text(2)), Message(request.text(3)))
		return Message{}.with(1, id), err
	case "StartContainer":
		return nil, s.runtime(id, "start")
	case "ContainerStatus":
		return status(id), nil
	case "StopPodSandbox":
		return nil, s.stopPod(id)
	case "RemovePodSandbox":
		os.RemoveAll(path.Dir(lasting(id)))
		return nil, os.RemoveAll(path.Dir(bundle(id)))
	}
	return nil, fmt.Errorf("the lab's CRI-O does not know %s", method)
}
