// Prints containerd's default seccomp profile for a container with the capabilities named.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/containerd/containerd/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

func main() {
	process := specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: os.Args[1:]}}
	profile := seccomp.DefaultProfile(&specs.Spec{Process: &process})
	if err := json.NewEncoder(os.Stdout).Encode(profile); err != nil {
		log.Fatal(err)
	}
}
