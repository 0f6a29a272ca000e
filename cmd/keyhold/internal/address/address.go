// Package address turns what an operator types for a Redis into a client. No
// error of this package contains a password.
package address

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An Address is a server, the sentinels of one, or nodes of a cluster.
type Address struct {
	where string
	// Both of the first two are set where only the server can tell which applies.
	single   *redis.Options
	cluster  *redis.ClusterOptions
	sentinel *redis.FailoverOptions
}

// String returns the hosts or the socket, and no credentials.
func (a *Address) String() string { return a.where }

var (
	schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	// An "@" in one of these options does not end the credentials.
	freeTextOption = regexp.MustCompile(`[?&](password|username|client_name|master_name)=`)
	hostPattern    = regexp.MustCompile(`^(\[[^\]]+\]|[\w.-]*)(?::(\d+))?$`)
)

// Parse reads a redis://, rediss:// or unix:// URL, a socket's path, or a URL
// without its scheme. Several hosts are separated by commas. It does no I/O.
func Parse(text string) (*Address, error) {
	u := &url.URL{Scheme: "redis"}
	rest := strings.TrimSpace(text)
	if m := schemePattern.FindStringSubmatch(rest); m != nil {
		u.Scheme, rest = strings.ToLower(m[1]), rest[len(m[0]):]
	} else if rest = strings.TrimPrefix(rest, "unix:"); strings.HasPrefix(rest, "/") {
		u.Scheme = "unix"
	} else {
		rest = strings.TrimSpace(text)
	}
	if u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix" {
		return nil, errors.New("the scheme must be redis://, rediss:// or unix://")
	}
	if !strings.HasPrefix(rest, "/") {
		u.User, rest = cutCredentials(rest)
	}
	rest, rawQuery, _ := strings.Cut(rest, "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errors.New(`the options after "?" are malformed; percent-encode their values`)
	}
	a := new(Address)
	if u.Scheme == "unix" {
		if u.Path = unescape(rest); !strings.HasPrefix(u.Path, "/") {
			return nil, errors.New("the socket's path must be absolute, as in unix:///run/redis.sock")
		}
		a.where = u.Path
	} else {
		list, db, _ := strings.Cut(rest, "/")
		hosts, err := parseHosts(append(strings.Split(list, ","), query["addr"]...), query.Has("master_name"))
		if err != nil {
			return nil, err
		}
		u.Host, u.Path, query["addr"], a.where = hosts[0], "/"+db, hosts[1:], strings.Join(hosts, ",")
	}
	if err := a.configure(u, query); err != nil {
		reason := strings.TrimPrefix(err.Error(), "redis: ")
		if query.Has("password") {
			reason, _, _ = strings.Cut(reason, ":") // the detail may be the password's tail
		}
		return nil, errors.New(reason)
	}
	return a, nil
}

// cutCredentials takes all up to the last "@", so that a password needs no escaping.
func cutCredentials(text string) (*url.Userinfo, string) {
	end := len(text)
	if option := freeTextOption.FindStringIndex(text); option != nil {
		end = option[0]
	}
	at := strings.LastIndex(text[:end], "@")
	if at < 0 {
		return nil, text
	}
	user, password, _ := strings.Cut(text[:at], ":")
	return url.UserPassword(unescape(user), unescape(password)), text[at+1:]
}

// unescape takes text that is not valid percent-encoding as it is.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// parseHosts does not quote a bad host, which may be a misplaced password.
func parseHosts(hosts []string, sentinels bool) ([]string, error) {
	for i, host := range hosts {
		if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
			host = "[" + host + "]"
		}
		m := hostPattern.FindStringSubmatch(host)
		if m == nil || host == "" {
			return nil, errors.New("expected HOST, HOST:PORT or [IPv6]:PORT, with a numeric port")
		}
		name, port := unescape(m[1]), m[2]
		if name == "" {
			name = "localhost"
		}
		if port == "" {
			if port = "6379"; sentinels {
				port = "26379"
			}
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, errors.New("the port must be from 1 to 65535")
		}
		hosts[i] = name + ":" + port
	}
	return hosts, nil
}

func (a *Address) configure(u *url.URL, query url.Values) (err error) {
	// go-redis's defaults suit a service. A command should fail soon, and make do with one connection.
	for option, value := range map[string]string{"dial_timeout": patience.String(), "dialer_retries": "1",
		"context_timeout_enabled": "true", "disable_identity": "true", "pipeline_pool_size": "-1"} {
		if !query.Has(option) {
			query.Set(option, value)
		}
	}
	u.RawQuery = query.Encode()
	if _, err := url.Parse(u.String()); err != nil {
		return errors.New("the host is malformed") // err quotes the whole URL
	}
	switch {
	case query.Has("master_name"):
		return a.configureSentinel(u, query)
	case len(query["addr"]) > 0:
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return errors.New("several hosts mean a cluster, which has only database 0; for sentinels, add ?master_name=NAME")
		}
	default:
		if a.single, err = redis.ParseURL(u.String()); err != nil || u.Scheme == "unix" {
			return err
		}
		query.Del("db")
		u.RawQuery = query.Encode()
	}
	a.cluster, err = redis.ParseClusterURL(u.String())
	return err
}

func (a *Address) configureSentinel(u *url.URL, query url.Values) (err error) {
	if a.sentinel, err = redis.ParseFailoverURL(u.String()); err != nil {
		return err
	}
	if a.sentinel.MasterName == "" {
		return errors.New("master_name is empty")
	}
	if a.sentinel.RouteByLatency || a.sentinel.RouteRandomly || a.sentinel.ReplicaOnly {
		return fmt.Errorf("locks need the primary of %q, so drop the options that route to replicas", a.sentinel.MasterName)
	}
	if !query.Has("username") && !query.Has("password") {
		a.sentinel.Username, a.sentinel.Password = a.sentinel.SentinelUsername, a.sentinel.SentinelPassword
	}
	return nil
}
