package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim/store"
)

// A Server is one Redis process.
type Server struct {
	service *Service
	name    string
	port    int

	data    *store.Store
	scripts map[string]*store.Script // by hash
	conns   []*conn
	boots   int
	down    bool
	paused  bool
	loading bool
	failed  bool // in the eyes of its cluster
	cutOff  bool
	saved   snapshot
	hellos  map[string]Hello // by payload
	identity
	memory
	replication
	thread
}

// A snapshot is the data that a server has on its disk.
type snapshot struct {
	data *store.Store
	log  []*Write
}

func (s *Server) change(what string, do func()) { s.service.world.change(s.name, what, do) }

// Crash stops the server and resets its connections.
func (s *Server) Crash() {
	s.change("crashes", func() {
		s.down = true
		s.unpause()
		s.hangUp()
		s.stopReplicating()
	})
}

// Restart starts a server that has crashed, with its data and without its
// scripts. It answers [Loading] for the given time.
func (s *Server) Restart(loading time.Duration) {
	s.change("restarts", func() {
		s.down, s.loading = false, loading > 0
		s.boots++
		s.identity, s.memory = s.service.world.newIdentity(s.service.world.Now()), memory{}
		if s.followers = nil; s == s.service.primary {
			s.service.beginTerm(s)
		}
		clear(s.scripts)
		boot := s.boots
		s.service.world.after(loading, func() { s.loading = s.loading && s.boots != boot })
		s.resumeReplicating()
	})
}

// Wipe loses the data of a server that has crashed, so that it restarts empty.
func (s *Server) Wipe() { s.change("loses its data", func() { s.revert(snapshot{data: store.New()}) }) }

// Save takes a snapshot for Revert.
func (s *Server) Save() {
	s.change("saves", func() { s.saved = snapshot{s.data.Clone(), slices.Clone(s.log)} })
}

// Revert loses what a server that has crashed wrote since Save, so that it
// restarts with old data.
func (s *Server) Revert() { s.change("loses what it had not saved", func() { s.revert(s.saved) }) }

func (s *Server) revert(to snapshot) {
	before := s.log
	s.data, s.log = to.data.Clone(), slices.Clone(to.log)
	for _, write := range before {
		write.Wiped = write.Wiped || s.leader == nil && !s.has(write)
	}
}

// KillClients resets every connection, as a Sentinel does to a server that it reconfigures.
func (s *Server) KillClients() { s.change("kills its clients", s.hangUp) }

func (s *Server) hangUp() {
	for _, c := range slices.Clone(s.conns) {
		c.hangUp()
	}
}

// Pause freezes the server until Resume. Its connections stay open.
func (s *Server) Pause() { s.change("is paused", func() { s.paused = true }) }

// Resume ends a pause.
func (s *Server) Resume() { s.change("resumes", s.unpause) }

// FlushScripts empties the script cache.
func (s *Server) FlushScripts() { s.change("forgets its scripts", func() { clear(s.scripts) }) }

// Do runs a command on the data, in lower case, as an operator on the server's
// own machine would.
func (s *Server) Do(command ...string) store.Reply {
	return read(s.service.world, func() store.Reply {
		return s.transact(nil, command, func() store.Reply { return s.call(command) })
	})
}

// Look calls see with the server as it is now. See must not call the world.
func (s *Server) Look(see func(View)) {
	s.service.world.mu.Lock()
	defer s.service.world.mu.Unlock()
	see(View{s})
}

// A View reads a server from within [Server.Look] or [Config.Watch].
type View struct{ server *Server }

// Read runs a command that changes nothing.
func (v View) Read(command ...string) store.Reply {
	reply, _ := v.server.data.Do(v.Clock(), command...)
	return reply
}

// Keys returns the keys, sorted.
func (v View) Keys() []string { return v.server.data.Keys(v.Clock()) }

// Clock returns the server's time.
func (v View) Clock() time.Time { return v.server.clock() }

// Primary reports whether the service's address leads to this server.
func (v View) Primary() bool { return v.server == v.server.service.primary }

func (s *Server) clock() time.Time { return time.Now().Add(s.service.config.ClockSkew) }

// call runs a command that scripts may use too.
func (s *Server) call(command Command) store.Reply {
	now := s.clock()
	switch name := command[0]; {
	case name == "time":
		return store.List(store.Text(strconv.FormatInt(now.Unix(), 10)), store.Text(strconv.Itoa(now.Nanosecond()/1000)))
	case name == "info":
		return store.Text(s.info(command[1:]))
	case name == "publish":
		s.effects = append(s.effects, command)
		s.broadcast(command[1], command[2])
		return store.Int(s.publish(command[1], command[2]))
	case s.leader != nil && store.Writes(name):
		return store.Error("READONLY You can't write against a read only replica.")
	}
	reply, changed := s.data.Do(now, command...)
	if changed {
		s.effects = append(s.effects, command)
	}
	return reply
}

func (s *Server) publish(channel, payload string) (heard int) {
	for _, c := range s.conns {
		if slices.Contains(c.channels, channel) {
			c.sendMessage(channel, payload)
			heard++
		}
	}
	return heard
}
