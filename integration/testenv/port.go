package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that the kernel gives to outgoing connections,
// so that nothing takes the port of a server while it is down.
const (
	firstPort = 12000
	portCount = 10000
	busOffset = 10000 // A cluster node also listens this far above its port.
)

// port is a TCP port kept for one server. The UDP socket of the same number is
// the claim: other test processes respect it, and it ends with ours.
type port struct {
	number int
	claim  net.PacketConn
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func reservePort() (p port, err error) {
	for range 200 {
		p.number = firstPort + rand.IntN(portCount)
		if p.claim, err = net.ListenPacket("udp", loopback(p.number)); err != nil {
			continue
		}
		if err = checkFree(p.number, p.number+busOffset); err == nil {
			return p, nil
		}
		p.claim.Close()
	}
	return port{}, fmt.Errorf("no free port: %w", err)
}

func checkFree(ports ...int) error {
	for _, number := range ports {
		listener, err := net.Listen("tcp", loopback(number))
		if err != nil {
			return err
		}
		listener.Close()
	}
	return nil
}
