package queue

import "iter"

// Partition yields groups of the items that have the same key, keeping their order. A group has at most MaxJobsPerMessage
// items, whose sizes add up to at most maxBytes. An item that is larger than maxBytes forms its own group.
func Partition[T any, K comparable](items []T, getKey func(T) K, getSize func(T) int, maxBytes int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for _, remaining := range groupByKey(items, getKey) {
			for len(remaining) > 0 {
				maxCount := min(len(remaining), MaxJobsPerMessage)
				count := 1
				totalBytes := getSize(remaining[0])
				for count < maxCount && totalBytes+getSize(remaining[count]) <= maxBytes {
					totalBytes += getSize(remaining[count])
					count++
				}

				if !yield(remaining[:count:count]) {
					return
				}
				remaining = remaining[count:]
			}
		}
	}
}

// groupByKey returns the items of each key, in the order of each key's first item. All items usually have the same key,
// so the first group is allocated for all of them, and the map is consulted only when the key changes.
func groupByKey[T any, K comparable](items []T, getKey func(T) K) (groups [][]T) {
	indexByKey := map[K]int{}
	var currentKey K
	currentIndex := 0
	for i, item := range items {
		key := getKey(item)
		if i == 0 || key != currentKey {
			index, ok := indexByKey[key]
			if !ok {
				index = len(groups)
				indexByKey[key] = index
				groups = append(groups, nil)
			}
			currentKey = key
			currentIndex = index
		}
		if i == 0 {
			groups[0] = make([]T, 0, len(items))
		}
		groups[currentIndex] = append(groups[currentIndex], item)
	}
	return groups
}
