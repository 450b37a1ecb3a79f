package history

import (
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
)

const (
	// jobsPageBytes is the size after which a reply to GetJobs takes no more jobs.
	jobsPageBytes = 1 << 20
	// The first query of a page reads minJobsPerQuery jobs, and each later one twice as many, because their size is unknown.
	minJobsPerQuery = 8
	maxJobsPerQuery = 64
)

// runOperation runs a request on service, and returns the encoded result.
func runOperation(ctx context.Context, service Service, op operation, arguments []byte) ([]byte, error) {
	switch op {
	case operationFindIDs:
		return handleFindIDs(ctx, service, arguments)
	case operationGetJobs:
		return handleGetJobs(ctx, service, arguments)
	case operationGetWholeJob:
		return handleGetWholeJob(ctx, service, string(arguments))
	case operationListJobs:
		return handleListJobs(ctx, service, arguments)
	case operationSumUsage:
		return handleSumUsage(ctx, service, arguments)
	case operationDeleteJobs:
		return nil, handleDeleteJobs(ctx, service, arguments)
	case operationDeleteBatch:
		err := service.DeleteBatch(ctx, string(arguments))
		if errors.Is(err, ErrPartlyDeleted) {
			return []byte{1}, nil
		}
		return nil, err
	case operationGetProgress:
		progress, err := service.GetProgress(ctx)
		if err != nil {
			return nil, err
		}
		return marshalJSON(progress)
	default:
		return nil, fmt.Errorf("unknown history operation %q: upgrade the worker that has the database open", byte(op))
	}
}

func handleFindIDs(ctx context.Context, service Service, arguments []byte) ([]byte, error) {
	ids, err := decodeIDs(arguments)
	if err != nil {
		return nil, err
	}
	foundIDs, err := service.FindIDs(ctx, ids)
	if err != nil {
		return nil, err
	}

	slices.Sort(foundIDs)
	bitmap := make([]byte, (len(ids)+7)/8)
	for i, id := range ids {
		if _, ok := slices.BinarySearch(foundIDs, id); ok {
			bitmap[i/8] |= 1 << (i % 8)
		}
	}
	return bitmap, nil
}

func handleGetJobs(ctx context.Context, service Service, arguments []byte) ([]byte, error) {
	ids, err := decodeIDs(arguments)
	if err != nil {
		return nil, err
	}

	var page []byte
	readCount := 0
	for querySize := minJobsPerQuery; readCount < len(ids) && len(page) < jobsPageBytes; querySize = min(2*querySize, maxJobsPerQuery) {
		end := min(readCount+querySize, len(ids))
		jobs, err := service.GetJobs(ctx, ids[readCount:end])
		if err != nil {
			return nil, err
		}
		for _, job := range jobs {
			page = appendJob(page, job)
		}
		readCount = end
	}
	return slices.Insert(page, 0, binary.AppendUvarint(nil, uint64(readCount))...), nil
}

func handleGetWholeJob(ctx context.Context, service Service, id string) ([]byte, error) {
	job, err := service.GetWholeJob(ctx, id)
	if job == nil || err != nil {
		return nil, err
	}
	size := len(job.ID) + len(job.Private) + len(job.Result) + len(job.Input) + 4*binary.MaxVarintLen64
	return appendJob(make([]byte, 0, size), *job), nil
}

func handleListJobs(ctx context.Context, service Service, arguments []byte) ([]byte, error) {
	var request listRequest
	if err := json.Unmarshal(arguments, &request); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformedMessage, err)
	}
	positions, err := service.ListJobs(ctx, request.Filter, request.After, request.Limit)
	if err != nil {
		return nil, err
	}

	var result []byte
	for _, position := range positions {
		result = appendTimeAndID(result, position.CreatedAt, position.ID)
	}
	return result, nil
}

func handleSumUsage(ctx context.Context, service Service, arguments []byte) ([]byte, error) {
	var query UsageQuery
	if err := json.Unmarshal(arguments, &query); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformedMessage, err)
	}
	totals, err := service.SumUsage(ctx, query)
	if err != nil {
		return nil, err
	}
	return marshalJSON(totals)
}

func handleDeleteJobs(ctx context.Context, service Service, arguments []byte) error {
	fields := decoder{data: arguments}
	var endings []Ending
	for fields.hasData() {
		endings = append(endings, Ending{EndedAt: fields.readTime(), ID: string(fields.readField())})
	}
	if fields.err != nil {
		return fields.err
	}
	return service.DeleteJobs(ctx, endings)
}
