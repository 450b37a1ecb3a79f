//go:build linux

package main

import (
	"context"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	// asynqSlotsPerServer divides a worker into several asynq servers: 16 of them for 2,000 slots.
	// A server dequeues one task at a time, so a single server would wait for one sync per task.
	asynqSlotsPerServer = 125
	// asynq's defaults for these intervals are 1 s and 5 s.
	asynqPollInterval        = 10 * time.Millisecond
	asynqDelayedPollInterval = 50 * time.Millisecond
)

func (w *peerWorker) startAsynq() error {
	serverCount := max(1, w.concurrency/asynqSlotsPerServer)
	for range serverCount {
		redisClient := newRedisClient(w.brokerAddress)
		redisClient.AddHook(completionHook(w.finishedJobs))
		server := asynq.NewServerFromRedisClient(redisClient, asynq.Config{
			Concurrency:              w.concurrency / serverCount,
			TaskCheckInterval:        asynqPollInterval,
			DelayedTaskCheckInterval: asynqDelayedPollInterval,
			RetryDelayFunc:           w.getAsynqRetryDelay,
			LogLevel:                 asynq.FatalLevel,
		})
		if err := server.Start(asynq.HandlerFunc(w.handleAsynqTask)); err != nil {
			return err
		}
	}
	return nil
}

func (w *peerWorker) handleAsynqTask(ctx context.Context, task *asynq.Task) error {
	if task.Type() == waitingKind {
		return errProviderDown
	}
	output, err := w.runJob(ctx, task.Payload())
	if err != nil {
		return err
	}
	_, err = task.ResultWriter().Write(output)
	return err
}

// getAsynqRetryDelay uses asynq's default backoff if retryWait is zero. That is enough for the outage workload: 25 retries,
// the first after 15 to 44 s. asynq rounds a due time down to the second, so a short wait often ends early. See measureRetries.
func (w *peerWorker) getAsynqRetryDelay(retryCount int, err error, task *asynq.Task) time.Duration {
	switch {
	case task.Type() == waitingKind:
		return waitingJobDelay
	case w.retryWait > 0:
		return w.retryWait
	}
	return asynq.DefaultRetryDelayFunc(retryCount, err, task)
}

// completionHook is a Redis hook that receives the number of each completed task.
// asynq has no completion event, so the hook watches for the Lua script that stores a completion.
type completionHook chan<- int64

func (completionHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (completionHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h completionHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil {
			return err
		}
		if jobNumber, ok := parseCompletionCommand(cmd.Args()); ok {
			h <- jobNumber
		}
		return nil
	}
}

// parseCompletionCommand parses "EVALSHA script numkeys key... arg...". The command stores a completion if its last key
// is the counter of processed tasks, and its first arg is then the task id.
func parseCompletionCommand(command []any) (jobNumber int64, ok bool) {
	const firstKeyIndex = 3
	if len(command) <= firstKeyIndex {
		return 0, false
	}
	keyCount, _ := command[firstKeyIndex-1].(int)
	firstArgIndex := firstKeyIndex + keyCount
	if len(command) <= firstArgIndex || command[firstArgIndex-1] != "asynq:{"+asynqQueue+"}:processed" {
		return 0, false
	}

	taskID, _ := command[firstArgIndex].(string)
	jobNumber, err := strconv.ParseInt(taskID, 10, 64)
	return jobNumber, err == nil
}
