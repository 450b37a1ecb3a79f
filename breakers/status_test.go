package breakers

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

const (
	cooldown = 30 * time.Second
	lease    = 10 * time.Second
)

var testTrip = Trip{Failures: 5, Cause: "503", Cooldown: cooldown}

// newOpenStatus returns the status of a breaker that opened at epoch.
func newOpenStatus(t *testing.T) Status {
	t.Helper()
	var status Status
	assert.Equal(t, "Open of a closed breaker", status.Open(0, testTrip, epoch), true)
	assert.Equal(t, "state after Open", status.GetDisplayState(epoch), Open)
	return status
}

func TestClaimProbe_AllowsOneProbeAfterEachCooldown(t *testing.T) {
	status := newOpenStatus(t)
	dueAt := epoch.Add(cooldown)
	assert.Equal(t, "claim during the cooldown", status.ClaimProbe("a", lease, dueAt.Add(-time.Millisecond)), false)
	assert.Equal(t, "state after the cooldown", status.GetDisplayState(dueAt), HalfOpen)
	assert.Equal(t, "first claim", status.ClaimProbe("a", lease, dueAt), true)
	assert.Equal(t, "second claim", status.ClaimProbe("b", lease, dueAt), false)

	assert.Equal(t, "FinishProbe with a failure", status.FinishProbe(status.Generation, Unhealthy, "still 503", cooldown, dueAt), true)
	assert.Equal(t, "state after a failed probe", status.GetDisplayState(dueAt), Open)
	assert.Equal(t, "Since after a failed probe", status.Since, epoch)

	dueAt = dueAt.Add(cooldown)
	assert.Equal(t, "claim after the second cooldown", status.ClaimProbe("b", lease, dueAt), true)
	assert.Equal(t, "FinishProbe with a success", status.FinishProbe(status.Generation, Healthy, "", cooldown, dueAt), true)
	assert.Equal(t, "state after a successful probe", status.GetDisplayState(dueAt), Closed)
	assert.Equal(t, "Open with the generation from before the outage", status.Open(0, testTrip, dueAt), false)
}

func TestClaimProbe_TakesOverExpiredLease(t *testing.T) {
	status := newOpenStatus(t)
	now := epoch.Add(cooldown)
	status.ClaimProbe("a", lease, now)
	firstGeneration := status.Generation
	assert.Equal(t, "renewal", status.RenewProbe(firstGeneration, lease, now.Add(lease/2)), true)
	assert.Equal(t, "claim of a renewed lease", status.ClaimProbe("b", lease, now.Add(lease)), false)

	now = now.Add(2 * lease)
	assert.Equal(t, "claim of an expired lease", status.ClaimProbe("b", lease, now), true)
	assert.Equal(t, "FinishProbe by the previous prober", status.FinishProbe(firstGeneration, Healthy, "", cooldown, now), false)
	assert.Equal(t, "renewal by the previous prober", status.RenewProbe(firstGeneration, lease, now), false)

	assert.Equal(t, "FinishProbe of a cancelled probe", status.FinishProbe(status.Generation, Unknown, "", cooldown, now), true)
	assert.Equal(t, "probe is due after a cancelled probe", status.IsProbeDue(now), true)
}

func TestForce_HoldsStateUntilExpiryOrResume(t *testing.T) {
	var status Status
	expiresAt := epoch.Add(time.Hour)
	status.Force(Open, expiresAt, epoch)
	beforeExpiry := expiresAt.Add(-time.Second)
	assert.Equal(t, "state before the expiry", status.GetDisplayState(beforeExpiry), Open)
	assert.Equal(t, "probe is due before the expiry", status.IsProbeDue(beforeExpiry), false)

	expired := status.At(expiresAt)
	assert.Equal(t, "Forced at the expiry", expired.Forced, false)
	assert.Equal(t, "probe is due at the expiry", expired.IsProbeDue(expiresAt), true)
	assert.Equal(t, "Since at the expiry", expired.Since, epoch)

	status.Force(Closed, time.Time{}, epoch)
	assert.Equal(t, "Open while forced closed", status.Open(status.Generation, testTrip, epoch), false)
	assert.Equal(t, "ResumeAutomatic", status.ResumeAutomatic(epoch), true)
	assert.Equal(t, "Open after ResumeAutomatic", status.Open(status.Generation, testTrip, epoch), true)
}

func TestResumeAutomatic_KeepsBreakerOpenUntilProbeSucceeds(t *testing.T) {
	status := newOpenStatus(t)
	status.Force(Open, time.Time{}, epoch.Add(time.Second))
	now := epoch.Add(2 * time.Second)

	status.ResumeAutomatic(now)
	assert.Equal(t, "state after ResumeAutomatic", status.GetDisplayState(now), HalfOpen)
	assert.Equal(t, "Since after ResumeAutomatic", status.Since, epoch)

	status.ClaimProbe("worker", lease, now)
	status.FinishProbe(status.Generation, Unhealthy, "still 503", cooldown, now)
	assert.Equal(t, "state after a failed probe", status.GetDisplayState(now), Open)
	assert.Equal(t, "Since after a failed probe", status.Since, epoch)
}
