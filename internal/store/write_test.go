package store

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestBeginAttempt_RejectsWriteAfterSendDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sendDeadline := time.Now().Add(maxVerificationWindow)
		sentJob := &write{ctx: t.Context(), isNew: true, sendDeadline: sendDeadline}
		unsentJob := &write{ctx: t.Context(), isNew: true, sendDeadline: sendDeadline}
		update := &write{ctx: t.Context(), sendDeadline: sendDeadline}
		assert.NoError(t, sentJob.beginAttempt())
		assert.NoError(t, update.beginAttempt())

		time.Sleep(maxVerificationWindow + time.Second)
		assert.ErrorIs(t, "late second attempt of a new job", sentJob.beginAttempt(), errResendTimeout)
		assert.ErrorIs(t, "late first attempt of a new job", unsentJob.beginAttempt(), errUnverified)
		assert.ErrorIs(t, "late attempt of an update", update.beginAttempt(), errUnverified)
		assert.NoError(t, (&write{ctx: t.Context()}).beginAttempt())
	})
}
