package gateway

import "sync"

// callerCounter counts the requests that wait for each job. Requests that share an Idempotency-Key wait for the
// same job. The zero value is ready to use.
type callerCounter struct {
	mu           sync.Mutex
	countByJobID map[string]int
}

func (c *callerCounter) addCaller(jobID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.countByJobID == nil {
		c.countByJobID = map[string]int{}
	}
	c.countByJobID[jobID]++
}

// removeCaller undoes one addCaller, and returns how many requests still wait for the job.
func (c *callerCounter) removeCaller(jobID string) (remainingCount int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countByJobID[jobID]--
	remainingCount = c.countByJobID[jobID]
	if remainingCount == 0 {
		delete(c.countByJobID, jobID)
	}
	return remainingCount
}
