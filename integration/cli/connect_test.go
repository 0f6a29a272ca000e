//go:build linux

package cli_test

import (
	"io"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
)

// reaches checks that every command finds, through addr, the locks of d.
func reaches(t *testing.T, addr string, d testenv.Deployment, opts ...testenv.ClientOption) {
	t.Helper()
	prefix := rig.Name()
	c := rig.On(t, testenv.Client(t, d, opts...), keyhold.WithPrefix(prefix))
	const locks = 40 // enough for every shard
	for i := range locks {
		rig.Lock(t.Context(), t, rlock.New(c, strconv.Itoa(i)))
	}
	command := func(args ...string) *process {
		p := prepare(t, closedPort(t), binary, append([]string{"--redis", addr}, args...)...)
		p.cmd.Env = append(p.cmd.Env, "KEYHOLD_PREFIX="+prefix)
		return p.start()
	}
	equal(t, len(decode[[]listed](t, command("ls", "--json"))), locks)
	waiter := command("run", "7", "--", "true")
	waiter.stderr.await(t, "waiting")
	equal(t, command("unlock", "-y", "7").exits(0).stderr.String(), "")
	equal(t, strings.Count(waiter.exits(0).stderr.String(), "\n"), 1)
	if p := command("doctor").exits(0); strings.Contains(p.stdout.String(), "hunter2") {
		t.Errorf("doctor shows the password:\n%s", &p.stdout)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	nodes := cluster.Servers()
	reaches(t, nodes[0].Addr(), cluster)
	reaches(t, "redis://"+nodes[len(nodes)-1].Addr()+"/0", cluster)
	reaches(t, closedPort(t)+","+nodes[1].Addr(), cluster)
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	d := testenv.NewSentinel(t)
	sentinel := d.Sentinels()[0].Addr()
	reaches(t, "redis://"+closedPort(t)+","+sentinel+"?master_name="+testenv.MasterName, d)
	contains(t, &start(t, sentinel, "ls").exits(69).stderr, "it is a sentinel", "master_name")
	contains(t, &start(t, sentinel+"?master_name=typo", "ls").exits(69).stderr, "typo")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := testenv.NewTLS(t)
	reaches(t, "rediss://"+server.Addr()+"?skip_verify=true", server)
	contains(t, &start(t, "rediss://"+server.Addr(), "ls").exits(69).stderr, "certificate")
	contains(t, &start(t, server.Addr(), "ls").exits(69).stderr, "rediss://")
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	server := testenv.Shared(t, testenv.SingleTopology).Servers()[0]
	// A relay, since the server may be in a container.
	socket, err := net.Listen("unix", filepath.Join(t.TempDir(), "redis.sock"))
	rig.Is(t, err, nil)
	defer socket.Close()
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			if upstream, err := net.Dial("tcp", server.Addr()); err == nil {
				go pump(client, upstream)
				go pump(upstream, client)
			}
		}
	}()
	reaches(t, "unix://"+socket.Addr().String()+"?db=2", server, func(o *redis.UniversalOptions) { o.DB = 2 })
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	const password = "hunter2@:/?#%,&"
	server := testenv.NewServer(t)
	rig.Is(t, server.Admin().Do(t.Context(), "acl", "setuser", "app", "on", ">"+password, "~*", "&*", "+@all").Err(), nil)
	rig.Is(t, server.Admin().Do(t.Context(), "acl", "setuser", "default", "off").Err(), nil)
	login := func(o *redis.UniversalOptions) { o.Username, o.Password, o.DB = "app", password, 3 }
	reaches(t, "redis://app:"+password+"@"+server.Addr()+"/3", server, login)
	start(t, "redis://"+url.UserPassword("app", password).String()+"@"+server.Addr(), "ls").exits(0)
	contains(t, &start(t, server.Addr(), "ls").exits(69).stderr, "NOAUTH", "password")

	good, down := "redis://app:"+password+"@"+server.Addr(), "redis://app:hunter2@"+closedPort(t)
	for _, p := range []*process{
		start(t, "redis://app:hunter2@"+server.Addr(), "run", "a", "--", "true").exits(69),
		start(t, good+"/99", "ls").exits(69),
		start(t, good+"/x", "ls").exits(64),
		start(t, down, "doctor").exits(69),
		start(t, down, "run", "--help").exits(0),
		start(t, down, "--redis", down, "--help").exits(0),
		start(t, down, "-redis="+down, "ls").exits(64),
		start(t, down, "ls", "-redis="+strings.TrimPrefix(down, "redis://")).exits(64),
		start(t, down, down, "ls").exits(64),
		start(t, down, "doctor", down).exits(64),
		start(t, down, "run", "-w", down).exits(64),
		start(t, down, "help", down).exits(64),
		start(t, down, "help", "run").exits(0),
	} {
		if text := p.stdout.String() + p.stderr.String(); text == "" || strings.Contains(text, "hunter2") {
			t.Errorf("%q printed %q", p.cmd.Args, text)
		}
	}
}

func TestUnreachable(t *testing.T) {
	t.Parallel()
	addr, _, _ := shared(t)
	silent, closed := proxied(t, addr), closedPort(t)
	silent.BlackHole()
	running := []*process{start(t, silent.Addr(), "run", "a", "--", "echo"), start(t, closed+","+closed, "ls"), start(t, closed+"?master_name=m", "ls")}
	for _, line := range []string{"run a -- echo", "ls", "inspect a", "unlock -y a", "doctor"} {
		running = append(running, start(t, closed, strings.Fields(line)...))
	}
	for _, p := range running {
		matches(t, &p.exits(69).stderr, `^keyhold: cannot use Redis at 127\.0\.0\.1:.*\n$`)
		equal(t, p.stdout.String(), "")
	}
}

func TestUsageErrorsNeedNoRedis(t *testing.T) {
	t.Parallel()
	closed := closedPort(t)
	for line, want := range map[string]string{
		"run":                                "name is missing",
		"run -- true":                        "name is missing",
		"run a --":                           "command is missing",
		"run a echo -n":                      "put --",
		"run -w soon a -- true":              "such as 5 or 1.5",
		"run -w -1 a -- true":                "negative",
		"run -w 1e99 a -- true":              "such as 5 or 1.5",
		"run -n -w 1 a -- true":              "cannot be combined",
		"run -s --fair a -- true":            "only one",
		"run --permits 0 a -- true":          "--permits must be",
		"run --ttl 0 a -- true":              "TTL",
		"run --label x:write a -- true":      "label",
		"ls --prefix {":                      "brace",
		"ls --redis=":                        "--redis is empty",
		"ls a b":                             "at most 1",
		"inspect":                            "one lock's name",
		"inspect --quoted a":                 "double quotes",
		"unlok a":                            "unlock",
		"unlock " + strings.Repeat("a", 5e3): "limit is 4096",
	} {
		contains(t, &start(t, closed, strings.Fields(line)...).exits(64).stderr, want)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		contains(t, &start(t, closed, "completion", shell).exits(0).stdout, "__complete")
	}
}
