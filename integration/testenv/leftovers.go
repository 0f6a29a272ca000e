package testenv

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/moby/client"
	psutil "github.com/shirou/gopsutil/v4/process"
)

const (
	ownerLabel = "keyhold.testenv.owner"
	dirPrefix  = "keyhold-testenv-"
)

// owner names this process on what it creates.
func owner() string { return ownerPrefix() + strconv.Itoa(os.Getpid()) }

// ownerPrefix names the space in which our process id has a meaning.
func ownerPrefix() string {
	host, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf("%s.%s.", host, strings.Trim(namespace, "pid:[]"))
}

// orphaned reports whether owner names a process that we know to have ended.
func orphaned(owner string) bool {
	id, ours := strings.CutPrefix(owner, ownerPrefix())
	pid, err := strconv.ParseInt(id, 10, 32)
	if !ours || err != nil {
		return false
	}
	alive, err := psutil.PidExists(int32(pid))
	return err == nil && !alive
}

// sweepContainers removes what earlier runs left, should their reaper have
// failed. Errors are dropped: other runs sweep too, and the next one tries again.
func sweepContainers(ctx context.Context, api client.APIClient) {
	list, _ := api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", ownerLabel)})
	for _, c := range list.Items {
		if orphaned(c.Labels[ownerLabel]) {
			_ = removeContainer(ctx, api, c.ID)
		}
	}
}

// sweepDirs does the same for the directories of local servers.
func sweepDirs() {
	dirs, _ := filepath.Glob(filepath.Join(os.TempDir(), dirPrefix+"*+*"))
	for _, dir := range dirs {
		if owner, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(dir), dirPrefix), "+"); orphaned(owner) {
			_ = os.RemoveAll(dir)
		}
	}
}

// reaper is a shell that removes our containers once its input ends, which
// happens however this process dies.
type reaper struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

// The second pass catches a container that was being created.
const reaperScript = `read -r line && exit
for pause in 1 0; do
	ids=$(docker -H "$1" ps -aq --filter "label=$2")
	[ -z "$ids" ] || docker -H "$1" rm -fv $ids
	sleep $pause
done`

// startReaper returns nil where there is no shell; the next run's sweep remains.
func startReaper(host string) *reaper {
	cmd := exec.Command("sh", "-c", reaperScript, "keyhold-reaper", host, ownerLabel+"="+owner())
	cmd.SysProcAttr = outliveParent()
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	return &reaper{cmd, input}
}

// dismiss ends the reaper without its removing anything, since another Env in
// this process may still have containers.
func (r *reaper) dismiss() {
	if r != nil {
		fmt.Fprintln(r.input)
		_ = r.cmd.Wait()
	}
}
