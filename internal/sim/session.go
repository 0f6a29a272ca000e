package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim/store"
)

// Loading is the error of a server that has not yet read its data.
const Loading = "LOADING Redis is loading the dataset in memory"

var (
	errNoScript = store.Error("NOSCRIPT No matching script. Please use EVAL.")
	errChannel  = store.Error("NOPERM this user has no permissions to access one of the channels used as arguments")
	hello       = store.List(store.Text("server"), store.Text("redis"), store.Text("proto"), store.Int(2))
)

// A session is what a server keeps for one connection.
type session struct {
	channels []string
	offset   int   // the writes that a WAIT would wait for
	waiting  *wait // nil unless it is blocked in WAIT
	ended    bool
}

type wait struct {
	command  Command
	replicas int
	since    time.Duration
}

func (c *conn) endSession() {
	c.session = session{ended: true}
	c.server.conns = slices.DeleteFunc(c.server.conns, func(other *conn) bool { return other == c })
}

// reachable reports whether the process that accepted the connection still runs.
func (c *conn) reachable() bool { return !c.server.down && c.boot == c.server.boots }

// execute runs a command whose turn has come, and answers it unless it blocks.
func (c *conn) execute(command Command) {
	mayBlock := c.refusal(command[0]) == "" && c.server.leader == nil
	switch {
	case !c.reachable():
	case command[0] == "wait" && mayBlock:
		c.beginWait(command)
	case command[0] == "blpop" && mayBlock:
		c.blockOnList(command)
	default:
		c.answer(command, c.run(command))
	}
}

// repeat runs a copy of a command, whose reply goes nowhere.
func (c *conn) repeat(command Command) {
	if c.reachable() {
		c.logCommand(command, c.run(command))
	}
}

// refuse answers a command that has not run. No rule on replies applies, since
// to repeat it would run a command that the client was told had failed.
func (c *conn) refuse(command Command, reply store.Reply) {
	c.logCommand(command, reply)
	if now := c.link.world.Now(); reply.Text != errNoScript.Text && reply.Text != errChannel.Text && !slices.Contains(c.link.denied, command[0]) {
		c.link.noteTrouble(now, now)
	}
	c.push(nil, command, reply)
}

func (c *conn) answer(command Command, reply store.Reply) {
	if reply.Text == errNoScript.Text || reply.Text == errChannel.Text || c.refusal(command[0]) != "" {
		c.refuse(command, reply)
		return
	}
	c.logCommand(command, reply)
	if now := c.link.world.Now(); reply.Kind == store.KindError || c.server != c.link.service.primary {
		c.link.noteTrouble(now, now)
	}
	c.sendReply(command, reply)
}

// refusal returns the error for a command that may not run now, if there is one.
func (c *conn) refusal(name string) string {
	switch {
	case slices.Contains(c.link.denied, name):
		return "NOPERM this user has no permissions to run the '" + name + "' command"
	case c.server.loading && !slices.Contains([]string{"hello", "info", "subscribe", "unsubscribe"}, name):
		return Loading
	}
	return ""
}

func (c *conn) run(command Command) store.Reply {
	s, name := c.server, command[0]
	if refusal := c.refusal(name); refusal != "" {
		return store.Error(refusal)
	}
	if moved := s.redirection(command); moved != "" {
		return store.Error(moved)
	}
	switch name {
	case "cluster":
		return s.clusterSlots()
	case "hello":
		return hello
	case "client":
		return store.Status("OK")
	case "ping":
		if len(c.channels) > 0 {
			return store.List(store.Text("pong"), store.Text(""))
		}
		return store.Status("PONG")
	case "subscribe", "unsubscribe":
		if name == "subscribe" && slices.Contains(c.link.deniedChannels, command[1]) {
			return errChannel
		}
		return c.changeSubscription(name, command[1])
	case "wait":
		return store.Error("ERR WAIT cannot be used with replica instances.")
	}
	before := len(s.log)
	reply := s.transact(c.link, command, func() store.Reply {
		if keys, args, isScript := command.script(); isScript {
			return c.runScript(command, keys, args)
		}
		return s.call(command)
	})
	if len(s.log) > before || !s.service.config.WaitForOwnWrites {
		c.offset = len(s.log)
	}
	if watch := s.service.config.Watch; watch != nil && reply.Kind != store.KindError {
		watch(command, View{s})
	}
	return reply
}

func (c *conn) changeSubscription(name, channel string) store.Reply {
	c.channels = slices.DeleteFunc(c.channels, func(other string) bool { return other == channel })
	if name == "subscribe" && !c.ended {
		c.channels = append(c.channels, channel)
		for _, sentinel := range c.server.service.sentinels {
			sentinel.tick()
		}
	}
	return store.List(store.Text(name), store.Text(channel), store.Int(len(c.channels)))
}

func (c *conn) runScript(command Command, keys, args []string) store.Reply {
	s := c.server
	script := s.scripts[command[1]]
	if command[0] == "eval" {
		var err error
		if script, err = store.Compile(command[1]); err != nil {
			return store.Error("ERR Error compiling script: " + strings.TrimSpace(err.Error()))
		}
		s.scripts[script.Hash] = script
	}
	if script == nil {
		return errNoScript
	}
	return script.Run(keys, args, func(inner []string) store.Reply {
		if slices.Contains(c.link.denied, inner[0]) {
			return store.Error("ERR The user executing the script can't run this command or subcommand")
		}
		return s.call(inner)
	})
}

func (c *conn) beginWait(command Command) {
	replicas, replicasErr := strconv.Atoi(command[1])
	ms, timeoutErr := strconv.Atoi(command[2])
	if replicasErr != nil || timeoutErr != nil {
		c.answer(command, store.Error("ERR value is not an integer or out of range"))
		return
	}
	w := c.link.world
	waiting := &wait{command: command, replicas: replicas, since: w.Now()}
	c.waiting = waiting
	if c.checkWait(); c.waiting == nil || ms == 0 {
		return
	}
	w.after(time.Duration(ms)*time.Millisecond, func() {
		if c.waiting == waiting {
			have := c.server.replicasAt(c.offset)
			if loading := len(c.server.feeds) - len(c.server.countedReplicas()); have+loading < replicas {
				c.link.noteTrouble(waiting.since, w.Now())
			}
			c.endWait(store.Int(have))
		}
	})
}

// checkWait ends a WAIT that has its replicas.
func (c *conn) checkWait() {
	if have := c.server.replicasAt(c.offset); c.waiting != nil && have >= c.waiting.replicas {
		c.endWait(store.Int(have))
	}
}

func (c *conn) endWait(reply store.Reply) {
	command := c.waiting.command
	c.waiting = nil
	c.answer(command, reply)
	if len(c.requests.packets) > 0 {
		c.requests.schedule(0)
	}
}
