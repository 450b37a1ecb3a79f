package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

const (
	// Format is the version of the stored layout that this code reads and writes.
	Format = 2
	// formatMetadataKey is the key of the format in the metadata of the jobs stream.
	formatMetadataKey = "holdfast.format"
)

// Setup creates the missing streams and buckets of a namespace, migrates it if it has format 1, and opens it.
// Several workers may call it at once.
// If replicas is zero, new streams get three replicas in a cluster and one otherwise, and existing streams are not changed.
func Setup(ctx context.Context, conn *nats.Conn, namespace string, replicas int) (*Store, error) {
	return SetupWithLogger(ctx, conn, namespace, replicas, slog.New(slog.DiscardHandler))
}

// SetupWithLogger is Setup, and reports the progress of a migration to log.
func SetupWithLogger(ctx context.Context, conn *nats.Conn, namespace string, replicas int, log *slog.Logger) (*Store, error) {
	if err := checkServerVersion(conn.ConnectedServerVersion()); err != nil {
		return nil, err
	}
	s, err := openStore(ctx, conn, namespace, func(s *Store) error { return s.ensureStreams(ctx, replicas) })
	if err != nil {
		return nil, err
	}
	if err := s.completeMigration(ctx, log); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func checkServerVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return errors.New("not connected to a NATS server")
	}
	if major < 2 || major == 2 && minor < 14 {
		return fmt.Errorf("the NATS server is version %s, and Holdfast needs 2.14 or later", version)
	}
	return nil
}

// checkFormat returns ErrNotSetUp if there is no jobs stream, ErrNeedsMigration if Setup must migrate it,
// and another error if its format is not Format.
func (s *Store) checkFormat(ctx context.Context) error {
	return jsapi.Retry(ctx, func() error {
		stream, err := s.client.GetStreamInfo(ctx, s.names.jobsStream)
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return ErrNotSetUp
		case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount),
			errors.Is(err, nats.ErrNoResponders) && !s.client.IsClustered():
			return errors.New("the NATS server has no JetStream for this account: start it with -js")
		case err != nil:
			return fmt.Errorf("reading stream %s: %w", s.names.jobsStream, err)
		}

		if needsMigration(&stream.Config) {
			return ErrNeedsMigration
		}
		storedFormat, err := strconv.Atoi(stream.Config.Metadata[formatMetadataKey])
		if err != nil {
			return fmt.Errorf("stream %s was not made by Holdfast: choose another --namespace", s.names.jobsStream)
		}
		if storedFormat != Format {
			return fmt.Errorf("the stored jobs have format %d and this Holdfast reads format %d: upgrade it", storedFormat, Format)
		}
		return nil
	})
}

func (s *Store) ensureStreams(ctx context.Context, replicas int) error {
	formatErr := s.checkFormat(ctx)
	if formatErr != nil && !errors.Is(formatErr, ErrNotSetUp) && !errors.Is(formatErr, ErrNeedsMigration) {
		return formatErr
	}
	if replicas > 1 && !s.client.IsClustered() {
		return fmt.Errorf("%d replicas need a NATS cluster, and this server is not in one", replicas)
	}
	if errors.Is(formatErr, ErrNeedsMigration) {
		if err := s.beginMigration(ctx); err != nil {
			return err
		}
	}

	for _, definition := range s.listStreamDefinitions() {
		if err := jsapi.Retry(ctx, func() error { return s.ensureStream(ctx, definition, replicas) }); err != nil {
			return fmt.Errorf("setting up stream %s: %w", definition.name, err)
		}
	}
	return nil
}

// streamDefinition describes how to create one stream, or the bucket that is stored in it.
type streamDefinition struct {
	name   string
	create func(ctx context.Context, replicas int) error
}

// listStreamDefinitions returns the streams in the order of their creation. The jobs stream is last,
// so a client that finds it knows that the others exist.
func (s *Store) listStreamDefinitions() []streamDefinition {
	names := s.names
	return []streamDefinition{
		{name: "KV_" + names.stateBucket, create: func(ctx context.Context, replicas int) error {
			return s.client.CreateKeyValue(ctx, names.stateBucket, replicas)
		}},
		{name: s.getBodiesStream(), create: func(ctx context.Context, replicas int) error {
			return s.client.CreateObjectStore(ctx, names.bodiesBucket, replicas)
		}},
		s.defineStream(jetstream.StreamConfig{
			Name:      names.submitStream,
			Subjects:  []string{names.submitPrefix + ">"},
			Retention: jetstream.WorkQueuePolicy,
			Discard:   jetstream.DiscardNew,
		}),
		s.defineStream(s.getBatchesStreamConfig()),
		s.defineStream(s.getTextStreamConfig()),
		s.defineStream(s.getResultsStreamConfig()),
		s.defineStream(jetstream.StreamConfig{
			Name:               names.deadLetterStream,
			Subjects:           []string{names.deadLetterPrefix + ">"},
			MaxMsgsPerSubject:  1,
			Discard:            jetstream.DiscardNew,
			AllowDirect:        true,
			AllowAtomicPublish: true,
		}),
		s.defineStream(s.getJobsStreamConfig()),
	}
}

func (s *Store) getBatchesStreamConfig() jetstream.StreamConfig {
	names := s.names
	return jetstream.StreamConfig{
		Name:               names.batchesStream,
		Subjects:           []string{names.manifestPrefix + ">"},
		MaxMsgsPerSubject:  1,
		AllowDirect:        true,
		AllowAtomicPublish: true,
	}
}

func (s *Store) getResultsStreamConfig() jetstream.StreamConfig {
	names := s.names
	// A limit on this stream could remove a result before it is archived, or leave a finished job's record without it.
	return jetstream.StreamConfig{
		Name:               names.resultsStream,
		Subjects:           []string{names.resultWritePrefix + ">"},
		SubjectTransform:   &jetstream.SubjectTransformConfig{Source: names.resultWritePrefix + ">", Destination: names.resultPrefix + ">"},
		RePublish:          &jetstream.RePublish{Source: names.resultPrefix + ">", Destination: names.resultPrefix + ">"},
		AllowDirect:        true,
		AllowAtomicPublish: true,
	}
}

func (s *Store) getJobsStreamConfig() jetstream.StreamConfig {
	names := s.names
	// A stream with schedules cannot use DiscardNew, so any limit on its size or age would drop unfinished jobs.
	return jetstream.StreamConfig{
		Name:               names.jobsStream,
		Subjects:           []string{names.recordPrefix + ">", names.dispatchPrefix + ">", names.schedulePrefix + ">", names.staleMarkerPrefix + ">"},
		MaxMsgsPerSubject:  1,
		AllowDirect:        true,
		AllowAtomicPublish: true,
		AllowMsgSchedules:  true,
		AllowMsgTTL:        true,
		AllowRollup:        true,
		Metadata:           map[string]string{formatMetadataKey: strconv.Itoa(Format)},
	}
}

func (s *Store) defineStream(config jetstream.StreamConfig) streamDefinition {
	return streamDefinition{name: config.Name, create: func(ctx context.Context, replicas int) error {
		config.Replicas = replicas
		config.Storage = jetstream.FileStorage
		return s.client.CreateStream(ctx, config)
	}}
}

// ensureStream creates a stream if it is missing. Otherwise it applies replicas to the stream, unless replicas is zero.
func (s *Store) ensureStream(ctx context.Context, definition streamDefinition, replicas int) error {
	existing, err := s.client.GetStreamInfo(ctx, definition.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if replicas == 0 && s.client.IsClustered() {
			replicas = 3
		}
		err = definition.create(ctx, max(replicas, 1))
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) || errors.Is(err, jetstream.ErrBucketExists) {
			return nil // another worker has created it
		}
		return err
	}
	if err != nil || replicas == 0 || existing.Config.Replicas == replicas {
		return err
	}

	config := existing.Config
	config.Replicas = replicas
	return s.client.UpdateStream(ctx, config)
}
