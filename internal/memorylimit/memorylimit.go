// Package memorylimit sets the Go runtime's soft memory limit from the container's memory limit.
// Only commands call it.
package memorylimit

import "github.com/KimMachineGun/automemlimit/memlimit"

// SetFromCgroup sets the limit to 90% of the cgroup's, unless GOMEMLIMIT is set.
func SetFromCgroup() { setFromProvider(memlimit.FromCgroup) }

func setFromProvider(provider memlimit.Provider) {
	// An error leaves the limit unchanged, and is normal on a system without cgroups.
	_, _ = memlimit.Set(memlimit.WithProvider(provider))
}
