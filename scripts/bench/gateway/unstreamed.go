//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// chatLoad is the outcome of sending unstreamed chats for some time.
type chatLoad struct {
	requestsPerSecond float64
	latencies         []time.Duration
}

// sendChats runs clientCount clients for span. Each sends its next request when it has checked the last answer.
func sendChats(ctx context.Context, url string, clientCount int, span time.Duration) (chatLoad, error) {
	httpClient := &fasthttp.Client{MaxConnsPerHost: clientCount}
	latenciesByClient := make([][]time.Duration, clientCount)
	var group errgroup.Group
	start := time.Now()
	for i := range clientCount {
		group.Go(func() error {
			var request fasthttp.Request
			var response fasthttp.Response
			request.SetRequestURI(url + "/v1/chat/completions")
			request.Header.SetMethod(http.MethodPost)
			request.Header.SetContentType("application/json")
			prompt := newPrompt()
			for time.Since(start) < span && ctx.Err() == nil {
				prompt = (rand.Text() + prompt)[:promptBytes]
				request.SetBodyString(`{"model":"` + wholeModel + `","messages":[{"role":"user","content":"` + prompt + `"}]}`)
				sentAt := time.Now()
				if err := httpClient.Do(&request, &response); err != nil {
					return err
				}
				latenciesByClient[i] = append(latenciesByClient[i], time.Since(sentAt))
				if gjson.GetBytes(response.Body(), "choices.0.message.content").Str != prompt[:answerBytes] {
					return fmt.Errorf("%s gave a wrong answer: %.300s", url, response.Body())
				}
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	latencies := slices.Concat(latenciesByClient...)
	return chatLoad{requestsPerSecond: float64(len(latencies)) / time.Since(start).Seconds(), latencies: latencies}, err
}

// measureUnstreamed alternates between a worker and Bifrost, so that a change in the machine's speed affects both.
func (b benchmark) measureUnstreamed(ctx context.Context) error {
	for range b.runCount {
		peerRate, err := b.measureServer(ctx, "Bifrost", b.startBifrost)
		if err != nil {
			return err
		}
		rate, err := b.measureServer(ctx, "Holdfast", func(ctx context.Context) (server, error) {
			return b.startWorker(ctx, "--concurrency", strconv.Itoa(2*b.clientCount))
		})
		if err != nil {
			return err
		}
		printRow("4 KB chats", "Holdfast's share of Bifrost's rate", "%.2fx", rate/peerRate)
	}
	return nil
}

// measureServer prints the latency that a new server adds for one client, and its rate for many. It returns that rate.
func (b benchmark) measureServer(ctx context.Context, name string, start func(context.Context) (server, error)) (float64, error) {
	measured, err := start(ctx)
	if err != nil {
		return 0, err
	}
	defer measured.Stop(syscall.SIGKILL)

	direct, directErr := sendChats(ctx, b.providerURL, 1, b.span/10)
	single, singleErr := sendChats(ctx, measured.url, 1, b.span/10)
	initialCPUSeconds := proc.ReadCPUSeconds(measured.Process)
	load, loadErr := sendChats(ctx, measured.url, b.clientCount, b.span)
	if err := errors.Join(directErr, singleErr, loadErr); err != nil {
		return 0, err
	}
	cpuMicroseconds := (proc.ReadCPUSeconds(measured.Process) - initialCPUSeconds) * 1e6 / float64(len(load.latencies))
	printRow("4 KB chats", name, "%.0f/s, %.0f µs of CPU each; %+.2f ms for a single client",
		load.requestsPerSecond, cpuMicroseconds, getPercentileMS(single.latencies, 50)-getPercentileMS(direct.latencies, 50))
	return load.requestsPerSecond, nil
}
