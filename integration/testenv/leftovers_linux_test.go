package testenv_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestServersDieWithTheirProcess(t *testing.T) {
	const asChild = "KEYHOLD_TESTENV_CHILD"
	if os.Getenv(asChild) != "" {
		servers := testenv.NewServers(t, 2)
		check(t, servers[1].Pause(t.Context()))
		fmt.Println(servers[0].Addr(), servers[1].Addr())
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed, or until the parent goes
		return
	}
	t.Parallel()
	testenv.Default(t)

	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), asChild+"=1")
	_, err := child.StdinPipe()
	check(t, err)
	out, err := child.StdoutPipe()
	check(t, err)
	check(t, child.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	addrs := strings.Fields(line)
	wereUp := len(addrs) == 2 && strings.HasPrefix(line, "127.0.0.1:") && listening(addrs[0]) && listening(addrs[1])
	check(t, child.Process.Kill())
	_ = child.Wait() // It reports the kill.
	if !wereUp {
		t.Fatalf("the child did not start its servers: %q", line)
	}
	eventually(t, "both servers are gone", func() bool { return !listening(addrs[0]) && !listening(addrs[1]) })
}
