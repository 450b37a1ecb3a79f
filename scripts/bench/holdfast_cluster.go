//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	clusterSize         = 3
	clusterConfigFormat = `server_name: %s
listen: %q
http: %q
jetstream {store_dir: %q, sync_interval: always}
cluster {name: bench, listen: %q, routes: ["nats://%s"]}
`
)

// findFreeAddresses returns count distinct loopback addresses.
func findFreeAddresses(count int) (addresses []string, err error) {
	for len(addresses) < count {
		address, err := proc.FindFreeAddress()
		if err != nil {
			return nil, err
		}
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}

// startCluster starts the NATS servers, and returns once they have elected a leader.
func (h *holdfastSystem) startCluster(ctx context.Context) error {
	addresses, err := findFreeAddresses(3 * clusterSize)
	if err != nil {
		return err
	}
	h.serverAddresses = addresses[:clusterSize]
	routeAddresses := addresses[clusterSize : 2*clusterSize]
	monitorAddresses := addresses[2*clusterSize:]

	for i := range clusterSize {
		name := fmt.Sprint("n", i)
		storeDirectory := filepath.Join(h.directory, name)
		configPath := storeDirectory + ".conf"
		config := fmt.Appendf(nil, clusterConfigFormat,
			name, h.serverAddresses[i], monitorAddresses[i], storeDirectory, routeAddresses[i],
			strings.Join(routeAddresses, `", "nats://`))
		if err := os.WriteFile(configPath, config, 0o600); err != nil {
			return err
		}

		cmd := proc.Command(filepath.Join(h.binaryDirectory, "nats-server"), "--config", configPath)
		server, err := proc.Start(cmd, storeDirectory+".log")
		if err != nil {
			return err
		}
		h.servers = append(h.servers, server)
	}

	for _, address := range monitorAddresses {
		if err := waitUntil(ctx, h, func() error { return proc.CheckURL(ctx, "http://"+address+"/healthz") }); err != nil {
			return err
		}
	}
	return nil
}

// waitUntilReplicated returns once every stream has a current replica on every server.
func (h *holdfastSystem) waitUntilReplicated(ctx context.Context) error {
	js, err := jetstream.New(h.nc)
	if err != nil {
		return err
	}
	return waitUntil(ctx, h, func() (err error) {
		streams := js.ListStreams(ctx)
		for info := range streams.Info() {
			if !isFullyReplicated(info.Cluster) {
				err = fmt.Errorf("stream %s lacks a leader or a current replica", info.Config.Name)
			}
		}
		return errors.Join(err, streams.Err())
	})
}

func isFullyReplicated(cluster *jetstream.ClusterInfo) bool {
	isLagging := func(replica *jetstream.PeerInfo) bool { return !replica.Current }
	return cluster != nil && cluster.Leader != "" && len(cluster.Replicas) == clusterSize-1 &&
		!slices.ContainsFunc(cluster.Replicas, isLagging)
}
