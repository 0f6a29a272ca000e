package embedded

import (
	"strings"
	"testing"
)

func TestAnInfoThatArrivesAsTheServerClosesIsAnswered(t *testing.T) {
	server, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	server.Close()
	if got := server.info([]string{"clients"}); !strings.Contains(got, "connected_clients:0") {
		t.Errorf("INFO clients is %q", got)
	}
}
