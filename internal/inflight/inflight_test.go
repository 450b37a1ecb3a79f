package inflight

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

func assertResize(t *testing.T, reservation *Reservation, size int64, expected error) {
	t.Helper()
	assert.ErrorIs(t, fmt.Sprintf("Resize(%d)", size), reservation.Resize(t.Context(), size), expected)
}

func TestResize_SizeClassesAreIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(time.Second)
		assertResize(t, pool.NewReservation(), 2*largeCapacity, nil)
		assertResize(t, pool.NewReservation(), maxMediumSize+1, ErrOverloaded)

		for range mediumCapacity / maxMediumSize {
			assertResize(t, pool.NewReservation(), maxMediumSize, nil)
		}
		assertResize(t, pool.NewReservation(), MaxSmallSize+1, ErrOverloaded)
		assertResize(t, pool.NewReservation(), MaxSmallSize, nil)
	})
}

func TestResize_ShrinkingAdmitsWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(time.Second)
		holder := pool.NewReservation()
		assertResize(t, holder, largeCapacity, nil)

		var waiter sync.WaitGroup
		waiter.Go(func() { assertResize(t, pool.NewReservation(), largeCapacity-maxMediumSize, nil) })
		synctest.Wait()
		assertResize(t, holder, maxMediumSize, nil)
		waiter.Wait()
	})
}

func TestResize_GrowingReservationsDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(time.Second)
		reservations := []*Reservation{pool.NewReservation(), pool.NewReservation()}
		for _, reservation := range reservations {
			assertResize(t, reservation, largeCapacity/2, nil)
		}
		var growers sync.WaitGroup
		for _, reservation := range reservations {
			growers.Go(func() {
				assertResize(t, reservation, largeCapacity, nil)
				reservation.Release()
			})
		}
		growers.Wait()
	})
}
