package transport

import (
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// infoLasts is how long a count of replicas is trusted, unless it is 0. The
	// question rides on a round trip that is made anyway.
	infoLasts = time.Second
	// refusalLasts is how long a refused command is left alone.
	refusalLasts = 30 * time.Second
)

// A serverInfo is what INFO says of a node.
type serverInfo struct {
	at              time.Time // when it was asked for
	replicas        int       // online
	standalone      bool      // known not to be in a cluster
	clustered       bool      // known to be in one
	isReplica       bool      // itself a replica
	writableReplica bool      // a replica that takes writes, which nobody else sees
	refused         error     // why INFO gave nothing
}

func (s *serverInfo) stale(now time.Time) bool {
	return now.Sub(s.at) > refusalLasts || s.refused == nil && now.Sub(s.at) > infoLasts
}

// infoCommands asks for one section at a time, as Redis 6.2 requires.
func infoCommands() []singleShot {
	return []singleShot{replicationCommand(), command("info", "cluster")}
}

func replicationCommand() singleShot { return command("info", "replication") }

func (n *node) askInfo() (*serverInfo, error) {
	questions, sent := infoCommands(), time.Now()
	process(n.rdb, questions)
	return n.record(questions, nil, sent)
}

// record reads the answers to infoCommands, or to the first of them alone.
// After an error it returns last.
func (n *node) record(questions []singleShot, last *serverInfo, sent time.Time) (*serverInfo, error) {
	replication, err := questions[0].Text()
	if err != nil && !answered(err) {
		return last, err
	}
	n.t.reached.Store(true)
	if err == nil {
		n.infoWorked.Store(true)
	} else if !refuses(err, n.infoWorked.Load()) {
		return last, err
	}
	s := &serverInfo{
		at:              sent,
		replicas:        OnlineReplicas(replication),
		isReplica:       strings.Contains(replication, "role:slave"),
		writableReplica: strings.Contains(replication, "slave_read_only:0"),
		refused:         err,
	}
	if last == nil && err != nil {
		s.at = time.Time{} // it may be the handshake's, so ask again beside a script
	}
	if len(questions) == 1 {
		if s.at, s.standalone, s.clustered = last.at, last.standalone, last.clustered; *s == *last {
			return last, nil
		}
	} else {
		clustering, _ := questions[1].Text() // without it the node is not known to be standalone
		s.standalone, s.clustered = strings.Contains(clustering, "cluster_enabled:0"), strings.Contains(clustering, "cluster_enabled:1")
	}
	n.info.Store(s)
	return s, nil
}

// OnlineReplicas counts the replicas in the text of INFO that follow the primary's writes.
func OnlineReplicas(info string) int { return strings.Count(info, "state=online") }

func (n *node) expireInfo() {
	old := *n.info.Load()
	old.at = time.Time{}
	n.info.Store(&old)
}

// Declined reports whether a server that works refused a command. Proxies word
// that as they like, so it is any answer that does not tell of a fault.
func Declined(err error) bool {
	return answered(err) && !redis.IsAuthError(err) && !faultWords.MatchString(Refusal(err).Error())
}

var faultWords = regexp.MustCompile(`^(ERR )?(LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|READONLY|UNBLOCKED|max number of clients|WAIT cannot be used with)`)

var refusalWords = regexp.MustCompile(`(?i)denied|unsupported|disabled|not (allowed|support)`)

// refuses is Declined, but a command that has worked is given up only for a
// refusal in known words. Anything else may be a proxy that has lost its server.
func refuses(err error, worked bool) bool {
	_, known := cureFor(err)
	return Declined(err) && (!worked || known || refusalWords.MatchString(err.Error()))
}
