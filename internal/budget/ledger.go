package budget

import (
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// reservationLeases is for how many leases a stored reservation is valid after its last renewal. After that it counts as spent.
	reservationLeases = 6
	// regularShare is the fraction of the remaining budget that is divided between all slots to size their reservations.
	regularShare = 0.5
	// speculativeShare is the fraction of the remaining budget that may be reserved for speculative calls,
	// whose output limit is reduced so far that their answers may be truncated.
	speculativeShare = 0.1
	// speculativeHeadroom divides each speculative reservation, so that the first worker's
	// reservations stay within its share when more workers start on the batch.
	speculativeHeadroom = 4
	// roundingUSD absorbs floating-point error in sums of reservations.
	roundingUSD = 1e-12
)

// ledger is one worker's account for one batch, in USD.
type ledger struct {
	// reservedUSD is the sum for the calls in flight, and speculativeUSD the part for speculative calls.
	reservedUSD, speculativeUSD float64
	// unstoredUSD is the cost of finished calls that has not yet been added to the stored batch.
	unstoredUSD float64
	// largestOverrunUSD is the highest cost of a call that exceeded its reservation, as when a server ignores the token limit.
	largestOverrunUSD float64
}

func (l *ledger) addReservation(reservation engine.Reservation) {
	l.reservedUSD += reservation.USD
	if reservation.IsSpeculative {
		l.speculativeUSD += reservation.USD
	}
}

// releaseReservation replaces reservation by the actual costUSD of its call.
func (l *ledger) releaseReservation(reservation engine.Reservation, costUSD float64) {
	l.reservedUSD -= reservation.USD
	if reservation.IsSpeculative {
		l.speculativeUSD -= reservation.USD
	}
	l.unstoredUSD += costUSD
	if reservation.USD > 0 && costUSD > reservation.USD+roundingUSD {
		l.largestOverrunUSD = max(l.largestOverrunUSD, costUSD)
	}
}

// applyLedger adds this worker's costs in own to batch, and sets grants[i] for each quotes[i] that the budget allows.
// It pauses the batch if a required call does not fit and no call in flight can release a reservation.
// It reports whether it granted, renewed or expired a reservation, or paused the batch.
func applyLedger(
	batch *store.Batch, own ledger, quotes []engine.Quote, grants []*engine.Reservation, options Options, now time.Time,
) (isChanged bool) {
	batch.Spent = job.AddUSD(batch.Spent, own.unstoredUSD)
	batch.LargestOverrunUSD = max(batch.LargestOverrunUSD, own.largestOverrunUSD)

	timeToExpiry := batch.Reserved[options.WorkerID].Until.Sub(now)
	isRenewalDue := own.reservedUSD > 0 && timeToExpiry < (reservationLeases-1)*options.Lease
	delete(batch.Reserved, options.WorkerID)
	othersUSD, hasExpired := expireReservations(batch, now)
	isChanged = hasExpired || isRenewalDue

	refusedUSD := 0.0
	for i, quote := range quotes {
		if batch.Paused {
			break
		}
		reservation, isGranted := sizeReservation(batch, own, othersUSD, quote, options.Concurrency)
		if isGranted {
			grants[i] = &reservation
			own.addReservation(reservation)
			isChanged = true
		} else if !quote.IsOptional {
			refusedUSD = max(quote.MinimumUSD, batch.LargestOverrunUSD)
		}
	}

	if refusedUSD > 0 && othersUSD+own.reservedUSD == 0 {
		batch.Paused = true
		batch.BudgetExhausted = true
		batch.RefusedCallUSD = job.AddUSD(0, refusedUSD)
		isChanged = true
	}
	if own.reservedUSD > 0 {
		if batch.Reserved == nil {
			batch.Reserved = map[string]store.Reservation{}
		}
		expiresAt := now.Add(reservationLeases * options.Lease)
		batch.Reserved[options.WorkerID] = store.Reservation{USD: own.reservedUSD, Until: expiresAt}
	}
	return isChanged
}

// sizeReservation returns the reservation for quote, or false if it does not fit now.
// othersUSD is the sum of the other workers' reservations, which are all that batch.Reserved may contain.
func sizeReservation(
	batch *store.Batch, own ledger, othersUSD float64, quote engine.Quote, concurrency int,
) (engine.Reservation, bool) {
	if batch.Budget == 0 || quote.PreferredUSD == 0 {
		return engine.Reservation{}, true
	}

	remainingUSD := batch.Budget - batch.Spent
	inFlightUSD := othersUSD + own.reservedUSD
	workerCount := float64(len(batch.Reserved) + 1)
	poolUSD := regularShare * remainingUSD / workerCount
	slotUSD := poolUSD / float64(concurrency)
	if quote.IsSpeculative {
		poolUSD = speculativeShare * remainingUSD / workerCount
		slotUSD = poolUSD / float64(concurrency) / speculativeHeadroom
	}

	usd := min(max(slotUSD, quote.TargetUSD), quote.PreferredUSD)
	if inFlightUSD == 0 {
		usd = max(min(usd, remainingUSD), quote.MinimumUSD)
	}
	if !quote.IsOptional {
		usd = max(usd, batch.LargestOverrunUSD)
	}

	exceedsPool := quote.IsSpeculative && own.speculativeUSD > roundingUSD && own.speculativeUSD+usd > poolUSD+roundingUSD
	if exceedsPool || inFlightUSD+usd > remainingUSD+roundingUSD {
		return engine.Reservation{}, false
	}
	return engine.Reservation{USD: usd, IsSpeculative: quote.IsSpeculative}, true
}

// expireReservations counts each reservation that has expired, because its worker died, as spent. It returns the sum of the others.
func expireReservations(batch *store.Batch, now time.Time) (reservedUSD float64, hasExpired bool) {
	for workerID, reservation := range batch.Reserved {
		if now.After(reservation.Until) {
			batch.Spent = job.AddUSD(batch.Spent, reservation.USD)
			delete(batch.Reserved, workerID)
			hasExpired = true
		} else {
			reservedUSD += reservation.USD
		}
	}
	return reservedUSD, hasExpired
}
