// Serve runs a peer on its standard input and output. Its argument is a
// peer.Config in JSON.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	"github.com/keyhold-go/keyhold/integration/compat/peer"
)

func main() {
	var config peer.Config
	if err := json.Unmarshal([]byte(os.Args[1]), &config); err != nil {
		log.Fatal(err)
	}
	stdio := struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}
	if err := peer.Serve(stdio, config); err != nil {
		log.Fatal(err)
	}
}
