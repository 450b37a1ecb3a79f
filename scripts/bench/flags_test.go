//go:build linux

package main

import (
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestSelectWorkloads_CombinesGroupsAndWorkloads(t *testing.T) {
	selected, err := selectWorkloads(listWorkloadGroups(workloadSizes{}), "drain, cluster,cluster-drain,waiting")
	assert.NoError(t, err)
	assert.Equal(t, "workloads", joinNames(selected), "drain,cluster-drain,cluster-latency,drain-waiting,latency-waiting")
}

func TestSelectWorkloads_UnknownNameListsKnownNames(t *testing.T) {
	_, err := selectWorkloads(listWorkloadGroups(workloadSizes{}), "drian")
	assert.Contains(t, "error", fmt.Sprint(err), `"drian"`, "peers: drain,")
}

func TestSelectWorkloads_AllOmitsHistory(t *testing.T) {
	groups := listWorkloadGroups(workloadSizes{})
	all, err := selectWorkloads(groups, "all")
	assert.NoError(t, err)
	allAndHistory, err := selectWorkloads(groups, "all,history")
	assert.NoError(t, err)
	assert.Equal(t, "workloads", joinNames(allAndHistory), joinNames(all)+",history")
}
