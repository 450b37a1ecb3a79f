//go:build linux

package faults

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

func startProxy(t *testing.T, targetAddress string) *proc.Proxy {
	t.Helper()
	proxy, err := proc.StartProxy(targetAddress)
	assert.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func pauseProxies(proxies []*proc.Proxy) {
	for _, proxy := range proxies {
		proxy.Pause()
	}
}

func resumeProxies(proxies []*proc.Proxy) {
	for _, proxy := range proxies {
		proxy.Resume()
	}
}

// startProxiedCluster is startCluster with a proxy on every route. Without clientDiscovery,
// a client knows only the addresses that it was given, and so cannot bypass its own proxies.
func startProxiedCluster(t *testing.T, config string, clientDiscovery bool) *cluster {
	t.Helper()
	// Servers also dial the route addresses that their peers advertise, which would bypass the proxies.
	rejectingProxy := startProxy(t, "")
	routeProxies := map[string][]*proc.Proxy{}
	c := startClusterWithRoutes(t, config, func(serverIndex int, routeAddresses []string) string {
		var proxyAddresses []string
		for peerIndex, address := range routeAddresses {
			if peerIndex == serverIndex {
				continue
			}
			proxy := startProxy(t, address)
			proxyAddresses = append(proxyAddresses, proxy.Addr())
			for _, name := range []string{getServerName(serverIndex), getServerName(peerIndex)} {
				routeProxies[name] = append(routeProxies[name], proxy)
			}
		}
		return fmt.Sprintf("advertise: %q, no_advertise: %t, %s", rejectingProxy.Addr(), !clientDiscovery, formatRoutes(proxyAddresses))
	})
	c.routeProxies = routeProxies
	return c
}

// getServerURLs returns the client URL of the named server, and those of its peers separated by commas.
func (c *cluster) getServerURLs(name string) (serverURL, peerURLs string) {
	var peers []string
	for index, address := range strings.Split(c.natsAddress, ",") {
		if getServerName(index) == name {
			serverURL = "nats://" + address
		} else {
			peers = append(peers, "nats://"+address)
		}
	}
	return serverURL, strings.Join(peers, ",")
}

// startProxiedWorker starts a worker that is given a proxy of its own for each server.
func (s *system) startProxiedWorker(concurrency int) (*node, []*proc.Proxy) {
	s.t.Helper()
	var proxies []*proc.Proxy
	var urls []string
	for address := range strings.SplitSeq(s.natsAddress, ",") {
		proxy := startProxy(s.t, address)
		proxies = append(proxies, proxy)
		urls = append(urls, "nats://"+proxy.Addr())
	}
	return s.startWorkerAt(strings.Join(urls, ","), concurrency), proxies
}
