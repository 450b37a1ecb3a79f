//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	asynqQueue = "default"
	// asynqRetention makes asynq keep completed tasks and their results.
	asynqRetention = 24 * time.Hour
)

// asynqSystem is asynq on Redis.
type asynqSystem struct {
	peer
	redisClient *redis.Client
	client      *asynq.Client
	inspector   *asynq.Inspector
}

func newRedisClient(address string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: address, PoolSize: concurrentProducerCount})
}

// Start configures Redis to sync every write. Redis takes no snapshots, and no trial is long enough to make it rewrite its log.
func (a *asynqSystem) Start(ctx context.Context) error {
	address, err := proc.FindFreeAddress()
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(address) // A listener's address is always valid.
	cmd := proc.Command("redis-server", "--bind", host, "--port", port, "--dir", a.directory, "--logfile", "redis.log",
		"--save", "", "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "8gb")
	a.broker, err = proc.Start(cmd, filepath.Join(a.directory, "redis.log"))
	if err != nil {
		return fmt.Errorf("starting redis-server (install Redis, or omit asynq from -systems): %w", err)
	}

	logging.Disable() // The client would log every failed dial until Redis listens.
	a.redisClient = newRedisClient(address)
	a.client = asynq.NewClientFromRedisClient(a.redisClient)
	a.inspector = asynq.NewInspectorFromRedisClient(a.redisClient)
	if err := waitUntil(ctx, a, a.client.Ping); err != nil {
		return err
	}
	return a.startWorkers(ctx, asynqName, address)
}

func (a *asynqSystem) Close() {
	if a.redisClient != nil {
		a.redisClient.Close()
	}
	a.stopProcesses(syscall.SIGKILL)
}

func (a *asynqSystem) Pause(context.Context) error        { return a.inspector.PauseQueue(asynqQueue) }
func (a *asynqSystem) Resume(context.Context) error       { return a.inspector.UnpauseQueue(asynqQueue) }
func (*asynqSystem) RunMaintenance(context.Context) error { return nil }

func (a *asynqSystem) Submit(ctx context.Context, jobNumber int) error {
	task := asynq.NewTask(workKind, a.shape.newInput(jobNumber).encodeJSON())
	_, err := a.client.EnqueueContext(ctx, task, asynq.TaskID(strconv.Itoa(jobNumber)), asynq.Retention(asynqRetention))
	return err
}

// SubmitAll submits from many goroutines, because asynq has no bulk API.
func (a *asynqSystem) SubmitAll(ctx context.Context, jobCount int) error {
	return submitIndividually(ctx, jobCount, concurrentProducerCount, a.Submit)
}

func (a *asynqSystem) SubmitWaitingJobs(ctx context.Context, jobCount int) error {
	return submitIndividually(ctx, jobCount, concurrentProducerCount, func(ctx context.Context, jobNumber int) error {
		task := asynq.NewTask(waitingKind, a.shape.newInput(jobNumber).encodeJSON())
		_, err := a.client.EnqueueContext(ctx, task, asynq.TaskID(waitingKind+strconv.Itoa(jobNumber)))
		return err
	})
}

func (a *asynqSystem) CountBacklog(context.Context) (backlog, error) {
	info, err := a.inspector.GetQueueInfo(asynqQueue)
	if err != nil {
		return backlog{}, err
	}
	return backlog{queued: info.Pending + info.Active, waiting: info.Retry}, nil
}

func (a *asynqSystem) ReadOutput(_ context.Context, jobNumber int) (string, error) {
	task, err := a.inspector.GetTaskInfo(asynqQueue, strconv.Itoa(jobNumber))
	if err != nil {
		return "", err
	}
	if task.State != asynq.TaskStateCompleted {
		return "", fmt.Errorf("state: actual %s, expected %s", task.State, asynq.TaskStateCompleted)
	}
	return string(task.Result), nil
}
