package store_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestSweepBodies_DeletesOnlyOldUnreferencedObjects(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	newLargeRecord := func(id, character string) *store.StoredRecord {
		rec := newRecord(id)
		rec.Input.JSON = jsonx.String(strings.Repeat(character, 100<<10))
		return rec
	}
	countObjectMessages := func() uint64 {
		stream, err := env.JS.Stream(env.Ctx, "OBJ_HOLDFAST_BODIES")
		assert.NoError(t, err)
		return stream.CachedInfo().State.Msgs
	}
	assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now()))

	start := time.Now()
	original := newLargeRecord("kept", "x")
	commitChange(t, env, store.Change{Record: original})
	messagesPerObject := countObjectMessages()
	commitChange(t, env, store.Change{Record: newLargeRecord("deleted", "y")})
	deleted := env.GetRecord("deleted")
	assert.NoError(t, env.Store.DeleteJobs(env.Ctx, []*store.StoredRecord{deleted}))
	err := env.Store.Commit(env.Ctx, store.Change{Record: newLargeRecord("kept", "z")})
	assert.ErrorIs(t, "second submit of an id", err, store.ErrSuperseded)

	assert.NoError(t, env.Store.SweepBodies(env.Ctx, start.Add(time.Minute)))
	assert.Equal(t, "messages while all objects are recent", countObjectMessages(), 3*messagesPerObject)
	assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now().Add(3*time.Minute)))
	assert.Equal(t, "messages of objects whose job exists", countObjectMessages(), 2*messagesPerObject)
	assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now().Add(11*time.Minute)))
	assert.Equal(t, "messages of referenced objects", countObjectMessages(), messagesPerObject)

	kept := env.GetRecord("kept")
	assert.NoError(t, env.Store.FetchBodies(env.Ctx, &kept.Record))
	assert.Equal(t, "the referenced body is intact", bytes.Equal(kept.Input.JSON, original.Input.JSON), true)
	assert.ErrorIs(t, "reading a deleted body", env.Store.FetchBodies(env.Ctx, &deleted.Record), store.ErrBodyLost)
}
