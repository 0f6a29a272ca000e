package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

const (
	containerDir  = "/keyhold"
	dockerTimeout = 30 * time.Second
	pullTimeout   = 3 * time.Minute
)

// dockerLauncher runs servers on the host's network, so that the addresses they
// tell each other and their clients are good everywhere.
type dockerLauncher struct {
	provider *testcontainers.DockerProvider
	image    string
	program  string
	reaper   *reaper
}

// openDocker uses the first of images that is present, or else pulls the first.
func openDocker(ctx context.Context, images []string, mayPull bool) (*Env, error) {
	provider, err := connectDocker(ctx)
	if err != nil {
		return nil, fmt.Errorf("testenv: Docker is not available: %w", err)
	}
	defer provider.Close() // This only drops idle connections.

	d := &dockerLauncher{provider: provider}
	if d.image, err = d.findImage(ctx, images, mayPull); err != nil {
		return nil, fmt.Errorf("testenv: %w", err)
	}
	sweepContainers(ctx, provider.Client())
	d.reaper = startReaper(provider.Client().DaemonHost())
	if d.program, err = d.findProgram(ctx); err != nil {
		d.close()
		return nil, fmt.Errorf("testenv: image %s: %w", d.image, err)
	}
	return &Env{backend: Docker, launcher: d}, nil
}

func connectDocker(ctx context.Context) (provider *testcontainers.DockerProvider, err error) {
	defer func() {
		if r := recover(); r != nil { // testcontainers panics when it finds no socket.
			err = fmt.Errorf("%v", r)
		}
	}()
	// Ryuk would have to be pulled, and the reaper does its job.
	const noRyuk = "TESTCONTAINERS_RYUK_DISABLED"
	if os.Getenv(noRyuk) == "" {
		if err := os.Setenv(noRyuk, "true"); err != nil {
			return nil, err
		}
	}
	if provider, err = testcontainers.NewDockerProvider(testcontainers.WithLogger(log.New(io.Discard, "", 0))); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	return provider, provider.Health(ctx)
}

// findImage settles the image beforehand, since testcontainers would pull a
// missing one, and go on trying for many minutes.
func (d *dockerLauncher) findImage(ctx context.Context, images []string, mayPull bool) (string, error) {
	for _, image := range images {
		if _, err := d.provider.Client().ImageInspect(ctx, image); err == nil {
			return image, nil
		}
	}
	if !mayPull {
		return "", fmt.Errorf("no image %s is present, and pulling is off", strings.Join(images, " or "))
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	if err := d.provider.PullImage(ctx, images[0]); err != nil {
		return "", fmt.Errorf("pull %s: %w", images[0], err)
	}
	return images[0], nil
}

// findProgram tries each name, because an image need not have a shell to ask.
func (d *dockerLauncher) findProgram(ctx context.Context) (string, error) {
	var errs []error
	for _, program := range programs {
		c, err := d.createRunning(ctx, program, []string{"--version"}, nil)
		if err != nil {
			return "", err
		}
		startErr := c.start(ctx)
		if err := c.remove(ctx); err != nil {
			return "", err
		}
		if startErr == nil {
			return program, nil
		}
		errs = append(errs, startErr)
	}
	return "", fmt.Errorf("cannot run %s: %w", strings.Join(programs, " or "), errors.Join(errs...))
}

func (d *dockerLauncher) describe() string { return d.image }

func (d *dockerLauncher) close() { d.reaper.dismiss() }

func (d *dockerLauncher) create(ctx context.Context, args []string, files map[string][]byte) (instance, error) {
	return d.createRunning(ctx, d.program, args, files)
}

func (d *dockerLauncher) createRunning(ctx context.Context, program string, args []string, files map[string][]byte) (*dockerInstance, error) {
	request := testcontainers.ContainerRequest{
		Image:      d.image,
		Entrypoint: []string{program},
		Cmd:        slices.Clone(args),
		Labels:     map[string]string{ownerLabel: owner()},
		ConfigModifier: func(c *container.Config) {
			c.WorkingDir, c.User = containerDir, "0"
		},
		HostConfigModifier: func(c *container.HostConfig) { c.NetworkMode = "host" },
	}
	for name, content := range files {
		request.Files = append(request.Files, testcontainers.ContainerFile{
			Reader: bytes.NewReader(content), ContainerFilePath: containerDir + "/" + name, FileMode: 0o600,
		})
	}
	c, err := d.provider.CreateContainer(ctx, request)
	if err != nil {
		return nil, errors.Join(err, testcontainers.TerminateContainer(c))
	}
	return &dockerInstance{container: c, api: d.provider.Client()}, nil
}

// dockerInstance closes the client's idle connections after each call, as
// testcontainers does, so that leak checks find no HTTP goroutines.
type dockerInstance struct {
	container testcontainers.Container
	api       client.APIClient
}

func (c *dockerInstance) id() string { return c.container.GetContainerID() }

func (c *dockerInstance) start(ctx context.Context) error { return c.container.Start(ctx) }

func (c *dockerInstance) kill(ctx context.Context) error {
	defer c.api.Close()
	_, err := c.api.ContainerKill(ctx, c.id(), client.ContainerKillOptions{Signal: "KILL"})
	if err != nil && !c.exited(ctx) {
		return err
	}
	return await(ctx, "the container to stop", func(ctx context.Context) error {
		if !c.exited(ctx) {
			return errors.New("it is still running")
		}
		return nil
	})
}

func (c *dockerInstance) setPaused(ctx context.Context, paused bool) (err error) {
	defer c.api.Close()
	if paused {
		_, err = c.api.ContainerPause(ctx, c.id(), client.ContainerPauseOptions{})
	} else {
		_, err = c.api.ContainerUnpause(ctx, c.id(), client.ContainerUnpauseOptions{})
	}
	return err
}

func (c *dockerInstance) exited(ctx context.Context) bool {
	defer c.api.Close()
	state, err := c.container.State(ctx)
	return err == nil && !state.Running
}

func (c *dockerInstance) output(ctx context.Context) string {
	defer c.api.Close()
	logs, err := c.container.Logs(ctx)
	if err != nil {
		return err.Error()
	}
	defer logs.Close()
	text, _ := io.ReadAll(logs) // Part of the log is better than none.
	return string(text)
}

// remove goes round Terminate, which first asks politely, and a paused server
// cannot answer.
func (c *dockerInstance) remove(ctx context.Context) error {
	defer c.api.Close()
	return removeContainer(ctx, c.api, c.id())
}

func removeContainer(ctx context.Context, api client.APIClient, id string) error {
	_, err := api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	return err
}
