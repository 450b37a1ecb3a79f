//go:build linux

// Gateway measures the chat API of a worker against calling the provider directly, and against Bifrost.
// It prints a Markdown table. The provider and the clients run in this process.
//
//	go run ./scripts/bench/gateway
//	go run ./scripts/bench/gateway -workloads first-token,streams -span 5s
package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// benchmark holds what every workload needs.
type benchmark struct {
	// directory holds the binaries, and the data of the servers.
	directory   string
	providerURL string
	// span is the duration of one measurement.
	span                               time.Duration
	streamCount, clientCount, runCount int
}

var workloads = map[string]func(benchmark, context.Context) error{
	"first-token": benchmark.measureFirstToken, "streams": benchmark.measureStreams, "unstreamed": benchmark.measureUnstreamed,
}

func main() {
	if err := runCommand(); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

func runCommand() (err error) {
	var b benchmark
	names := flag.String("workloads", "first-token,streams,unstreamed", "the workloads to run")
	flag.DurationVar(&b.span, "span", 10*time.Second, "the duration of one measurement")
	flag.IntVar(&b.streamCount, "streams", 2000, "the number of concurrent streams")
	flag.IntVar(&b.clientCount, "clients", 64, "the number of concurrent clients of the unstreamed workload")
	flag.IntVar(&b.runCount, "runs", 3, "the number of runs of the unstreamed workload")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	b.directory, err = os.MkdirTemp("", "holdfast-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.directory)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	b.providerURL = "http://" + listener.Addr().String()
	go serveProvider(listener)

	fmt.Println("| Workload | Measure | Value |\n|---|---|--:|")
	for name := range strings.SplitSeq(*names, ",") {
		measure, ok := workloads[name]
		if !ok {
			return fmt.Errorf("the workload %q is not one of %v", name, slices.Sorted(maps.Keys(workloads)))
		}
		if err := measure(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func printRow(workload, measure, format string, args ...any) {
	fmt.Printf("| %s | %s | %s |\n", workload, measure, fmt.Sprintf(format, args...))
}
