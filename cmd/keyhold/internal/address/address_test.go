package address

import (
	"fmt"
	"strings"
	"testing"
)

func describe(a *Address) string {
	switch {
	case a.sentinel != nil:
		o := a.sentinel
		return fmt.Sprintf("sentinel %v %s %s:%s data %s:%s db%d", o.SentinelAddrs, o.MasterName, o.SentinelUsername, o.SentinelPassword, o.Username, o.Password, o.DB)
	case a.single != nil:
		o := a.single
		return fmt.Sprintf("%s %s %s:%s db%d tls=%t", o.Network, o.Addr, o.Username, o.Password, o.DB, o.TLSConfig != nil)
	}
	return fmt.Sprintf("cluster %v %s:%s", a.cluster.Addrs, a.cluster.Username, a.cluster.Password)
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"h":                                  "tcp h:6379 : db0 tls=false",
		" my_host.example:1/2\n":             "tcp my_host.example:1 : db2 tls=false",
		":7000":                              "tcp localhost:7000 : db0 tls=false",
		"::1":                                "tcp [::1]:6379 : db0 tls=false",
		"[::1]:7000":                         "tcp [::1]:7000 : db0 tls=false",
		"redis://[fe80::1%25eth0]/3":         "tcp [fe80::1%eth0]:6379 : db3 tls=false",
		"REDISS://h?db=4":                    "tcp h:6379 : db4 tls=true",
		"redis://h?skip_verify=true":         "",
		"rediss://h?skip_verify=true":        "tcp h:6379 : db0 tls=true",
		"redis://u:p%40%2Fs@h":               "tcp h:6379 u:p@/s db0 tls=false",
		"redis://:a@b/c?d#e:f, 100%@h:1/5":   "tcp h:1 :a@b/c?d#e:f, 100% db5 tls=false",
		"u:a://b+c@h":                        "tcp h:6379 u:a://b+c db0 tls=false",
		"unix:///run/r@1.sock?db=2":          "unix /run/r@1.sock : db2 tls=false",
		"unix://u:p/w@/run/r.sock":           "unix /run/r.sock u:p/w db0 tls=false",
		"/run/r.sock":                        "unix /run/r.sock : db0 tls=false",
		"unix:/run/r.sock":                   "unix /run/r.sock : db0 tls=false",
		"redis://:p@a,b:2?addr=c:3":          "cluster [a:6379 b:2 c:3] :p",
		"redis://u:p@a,b:2/1?master_name=m":  "sentinel [a:26379 b:2] m u:p data u:p db1",
		":s@a?master_name=m&password=d@ta":   "sentinel [a:26379] m :s data :d@ta db0",
		"redis://a:1?master_name=m@x&db=3":   "sentinel [a:1] m@x : data : db3",
		"redis://a,b/1":                      "",
		"a?master_name=":                     "",
		"a?master_name=m&replica_only=true":  "",
		"unix://relative.sock":               "",
		"redis://":                           "",
		"h:0":                                "",
		"h:65536":                            "",
		"h:1,":                               "",
		"redis://h/-1":                       "",
		"redis://h/0?dial_timeout=sometimes": "",
	} {
		a, err := Parse(text)
		if err == nil && describe(a) != want {
			t.Errorf("%q is %q, want %q (empty for an error)", text, describe(a), want)
		} else if err != nil && want != "" {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestErrorsHaveNoPassword(t *testing.T) {
	for _, text := range []string{
		"http://:hunter2@h", "redis://user:hunter2", "redis://:hunter2@h:x", "redis://:hunter2@h/x", "redis://:hunter2@h?x=1",
		"redis://:hunter2@[zz]", "redis://:hunter2@[a b]:1", "redis://h?password=hunter2", "redis://:hunter2@", "redis:/:hunter2@h h",
		"h?master_name=m&password=a&hunter2", "h?master_name=m&password=%hunter2", "unix://:hunter2@", "redis://:hunter2@h?%",
	} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave the error %v", text, err)
		}
	}
}
