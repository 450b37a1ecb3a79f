//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/job"
)

// checkEchoed returns an error unless actual is done, with input as its output.
func checkEchoed(actual job.Job, input []byte) error {
	return cmp.Or(checkEqual("state", actual.State, job.Done), checkEqual("output", string(actual.Output), string(input)))
}

// waitUntilEchoed waits for the job of each request, and checks that its output equals its input.
func (s *system) waitUntilEchoed(ctx context.Context, requests ...job.Request) error {
	for _, request := range requests {
		result, err := s.client.Wait(ctx, request.ID)
		if err := cmp.Or(err, checkEchoed(result, request.Input)); err != nil {
			return err
		}
	}
	return nil
}

func getResultSubject(request job.Request) string {
	return "holdfast.results." + request.Pipeline + "." + request.ID
}

func (s *system) readResultMessage(ctx context.Context, request job.Request) ([]byte, error) {
	message, err := s.resultsStream.GetLastMsgForSubject(ctx, getResultSubject(request))
	if err != nil {
		return nil, err
	}
	return message.Data, nil
}

func (s *system) waitForResultMessage(ctx context.Context, request job.Request) error {
	return s.worker.PollWhileRunning(ctx, time.Millisecond, func() error {
		_, err := s.readResultMessage(ctx, request)
		return err
	})
}

// newSubmitCall returns a call that submits request through the CLI and HTTP. The caller adds the other interfaces.
func newSubmitCall(request job.Request) call[job.Job] {
	return call[job.Job]{
		command: fmt.Sprintf("submit job %s --id %s --input @-", request.Pipeline, request.ID),
		stdin:   request.Input,
		route:   "POST /jobs",
		body:    fmt.Appendf(nil, `{"pipeline":%q,"id":%q,"input":%s}`, request.Pipeline, request.ID, request.Input),
	}
}

func timeSubmit(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	request := s.newRequest()
	submit := newSubmitCall(request)
	submit.callGo = func() (job.Job, error) { return s.client.Submit(ctx, request) }
	submit.callNATS = func() ([]byte, error) {
		_, err := s.js.Publish(ctx, "holdfast.submit."+request.Pipeline, submit.body)
		return fmt.Appendf(nil, `{"id":%q}`, request.ID), err
	}
	submit.check = func(actual job.Job) error {
		// A request that is published on NATS becomes a job only when a worker has ingested it.
		ingestErr := s.worker.PollWhileRunning(ctx, time.Millisecond, func() error {
			_, err := s.client.Get(ctx, request.ID)
			return err
		})
		return cmp.Or(checkEqual("id", actual.ID, request.ID), ingestErr, s.waitUntilEchoed(ctx, request))
	}
	return submit.measureLatency(ctx, s, kind)
}

func timeSubmitAndWait(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	request := s.newRequest()
	submit := newSubmitCall(request)
	submit.command += " --wait"
	submit.route += "?wait=1m"
	submit.callGo = func() (job.Job, error) {
		if _, err := s.client.Submit(ctx, request); err != nil {
			return job.Job{}, err
		}
		return s.client.Wait(ctx, request.ID)
	}
	submit.callNATS = func() ([]byte, error) {
		subscription, err := s.nc.SubscribeSync(getResultSubject(request))
		if err != nil {
			return nil, err
		}
		defer func() { _ = subscription.Unsubscribe() }()

		if _, err := s.js.Publish(ctx, "holdfast.submit."+request.Pipeline, submit.body); err != nil {
			return nil, err
		}
		message, err := subscription.NextMsgWithContext(ctx)
		if err != nil {
			return nil, err
		}
		return message.Data, nil
	}
	submit.check = func(actual job.Job) error { return checkEchoed(actual, request.Input) }
	return submit.measureLatency(ctx, s, kind)
}

func timeGet(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	request := s.newRequest()
	if err := s.submitRequests(ctx, request); err != nil {
		return 0, err
	}
	if err := s.waitForResultMessage(ctx, request); err != nil {
		return 0, err
	}

	return call[job.Job]{
		callGo:   func() (job.Job, error) { return s.client.Get(ctx, request.ID) },
		command:  "submit get " + request.ID,
		route:    "GET /jobs/" + request.ID,
		callNATS: func() ([]byte, error) { return s.readResultMessage(ctx, request) },
		check:    func(actual job.Job) error { return checkEchoed(actual, request.Input) },
	}.measureLatency(ctx, s, kind)
}

func timeCancel(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	request := s.newRequest()
	request.Delay = job.Duration(24 * time.Hour)
	if err := s.submitRequests(ctx, request); err != nil {
		return 0, err
	}

	return call[job.Job]{
		callGo:  func() (job.Job, error) { return s.client.Cancel(ctx, request.ID) },
		command: "submit cancel " + request.ID,
		route:   "DELETE /jobs/" + request.ID,
		check: func(actual job.Job) error {
			return cmp.Or(checkEqual("id", actual.ID, request.ID), checkEqual("state", actual.State, job.Cancelled))
		},
	}.measureLatency(ctx, s, kind)
}
