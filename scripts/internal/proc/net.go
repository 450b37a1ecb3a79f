//go:build linux

package proc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
)

// FindFreeAddress uses portCount ports from lowestPort, which are all below the kernel's ephemeral range.
const (
	lowestPort = 10_000
	portCount  = 22_000
)

// Ports are tried in sequence from a random offset, so that none is returned twice before its process has bound it.
var (
	firstPortOffset = rand.Int64N(portCount)
	triedPortCount  atomic.Int64
)

// FindFreeAddress returns a free loopback address. The kernel never assigns its port to an outgoing connection,
// so the address stays free while a process that listens on it restarts.
func FindFreeAddress() (address string, err error) {
	for range 20 {
		port := lowestPort + (firstPortOffset+triedPortCount.Add(1))%portCount
		var listener net.Listener
		listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", err
}

// CheckURL returns nil if a GET of url responds with status 200.
func CheckURL(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: status %s", url, response.Status)
	}
	return nil
}
