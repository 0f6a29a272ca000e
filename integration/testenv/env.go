// Package testenv starts real Redis servers on loopback, for tests, the chaos
// run and the benchmarks: in containers through testcontainers-go or, without
// Docker, as local processes.
//
// A test calls one of the New functions, which stop what they started when the
// test ends:
//
//	server := testenv.NewServer(t)
//	rdb, proxy := testenv.ProxiedClient(t, server)
//
// Tests that only need a healthy deployment share one through [Shared], with
// [Main] as their TestMain. Code outside a test calls [Open] and the Start
// methods of [Env]. Servers die with the process that started them, even if it
// panics, times out or is killed.
//
// The environment decides where servers run:
//
//	KEYHOLD_TEST_BACKEND  "docker" or "local"; fail rather than use the other
//	KEYHOLD_TEST_IMAGE    an image with redis-server or valkey-server on its PATH
//	KEYHOLD_TEST_NO_PULL  if set, never pull an image
//	CI                    if set, never pull, and fail where tests would be skipped
//
// Left to itself it takes the first of: [OfficialImage] if it is present, a local
// redis-server, [ImportedImage], a pull. Under "go test -short" it looks for none of
// them, and every test that asks for a server is skipped.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
)

// Backend says where servers run.
type Backend string

// The backends. Auto leaves the choice to the environment.
const (
	Auto   Backend = ""
	Docker Backend = "docker"
	Local  Backend = "local"
)

const (
	// OfficialImage is the image used unless KEYHOLD_TEST_IMAGE names another.
	OfficialImage = "redis:8.0"
	// ImportedImage is built from the machine's redis-server, where Docker is asked for and cannot pull.
	ImportedImage = "localhost/keyhold-test:debian"
)

// ErrNoBackend means that no backend was asked for and none was found.
var ErrNoBackend = errors.New("testenv: found neither Docker with a Redis image nor a redis-server; run `make test`, or install one")

// launcher makes servers on one backend.
type launcher interface {
	// create prepares a server that runs with args, in a directory holding files.
	create(ctx context.Context, args []string, files map[string][]byte) (instance, error)
	describe() string
	close()
}

// instance is one server's container or process.
type instance interface {
	start(context.Context) error
	kill(context.Context) error // returns once it is dead
	setPaused(ctx context.Context, paused bool) error
	exited(context.Context) bool
	output(context.Context) string
	remove(context.Context) error
}

// Env starts servers on one backend. It is safe for concurrent use.
type Env struct {
	backend  Backend
	launcher launcher

	mu      sync.Mutex // guards servers
	servers []*Server
}

// Open finds a backend. Docker and Local override KEYHOLD_TEST_BACKEND. The
// error is [ErrNoBackend] only if nothing in particular was asked for.
func Open(ctx context.Context, backend Backend) (*Env, error) {
	if backend == Auto {
		backend = Backend(os.Getenv("KEYHOLD_TEST_BACKEND"))
	}
	images := []string{OfficialImage, ImportedImage}
	if image := os.Getenv("KEYHOLD_TEST_IMAGE"); image != "" {
		images = []string{image}
		if backend == Auto {
			backend = Docker
		}
	}
	mayPull := !inCI() && os.Getenv("KEYHOLD_TEST_NO_PULL") == ""

	switch backend {
	case Docker:
		return openDocker(ctx, images, mayPull)
	case Local:
		return openLocal()
	case Auto:
		local, localErr := openLocal()
		// Elsewhere Docker runs in a virtual machine, whose loopback may not be ours.
		if localErr == nil && runtime.GOOS != "linux" {
			return local, nil
		}
		if localErr == nil {
			images = []string{OfficialImage} // the other has the same server, and starts far slower
		}
		docker, dockerErr := openDocker(ctx, images, mayPull && localErr != nil)
		switch {
		case dockerErr == nil:
			return docker, nil
		case localErr == nil:
			return local, nil
		}
		return nil, errors.Join(ErrNoBackend, dockerErr, localErr)
	}
	return nil, fmt.Errorf(`testenv: the backend (KEYHOLD_TEST_BACKEND) is %q; want "docker" or "local"`, backend)
}

func inCI() bool { return os.Getenv("CI") != "" }

// Backend is the backend in use, never Auto.
func (e *Env) Backend() Backend { return e.backend }

// String names the backend, and its image or program.
func (e *Env) String() string { return fmt.Sprintf("%s (%s)", e.backend, e.launcher.describe()) }

// Close closes every server that the Env started and that is still there.
func (e *Env) Close() error {
	e.mu.Lock()
	servers := slices.Clone(e.servers)
	e.mu.Unlock()
	defer e.launcher.close()
	return closeAll(servers)
}

func (e *Env) remember(s *Server) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.servers = append(e.servers, s)
}

func (e *Env) forget(s *Server) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.servers = slices.DeleteFunc(e.servers, func(other *Server) bool { return other == s })
}
