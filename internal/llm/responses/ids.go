package responses

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
)

// The id of a response or of an output item contains the id of its job, so that no index is needed to find either.

const responseIDPrefix = "resp_"

var (
	// itemIDPrefixes holds the prefixes of messages, function calls and reasoning items.
	itemIDPrefixes = []string{"msg_", "fc_", "rs_"}
	// plainJobIDPattern matches the job ids that are used as they are. Any other is written as "-" and its bytes in hexadecimal.
	plainJobIDPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]*$`)
	itemIDPattern     = regexp.MustCompile(`^(?:msg|fc|rs)_([a-zA-Z0-9-]+)_\d+$`)
)

func encodeJobID(jobID string) string {
	if plainJobIDPattern.MatchString(jobID) {
		return jobID
	}
	return "-" + hex.EncodeToString([]byte(jobID))
}

func decodeJobID(encoded string) (jobID string, ok bool) {
	digits, isHexadecimal := strings.CutPrefix(encoded, "-")
	if !isHexadecimal {
		return encoded, encoded != ""
	}
	decoded, err := hex.DecodeString(digits)
	return string(decoded), err == nil
}

// FormatResponseID returns the id of the response of a job.
func FormatResponseID(jobID string) string { return responseIDPrefix + encodeJobID(jobID) }

// ParseResponseID reverses FormatResponseID.
func ParseResponseID(id string) (jobID string, ok bool) {
	encoded, ok := strings.CutPrefix(id, responseIDPrefix)
	if !ok {
		return "", false
	}
	return decodeJobID(encoded)
}

// formatItemID returns the id of a job's item that has index among those with prefix.
func formatItemID(prefix, jobID string, index int) string {
	return prefix + encodeJobID(jobID) + "_" + strconv.Itoa(index)
}

// ParseItemID returns the job that has the output item with id.
func ParseItemID(id string) (jobID string, ok bool) {
	match := itemIDPattern.FindStringSubmatch(id)
	if match == nil {
		return "", false
	}
	return decodeJobID(match[1])
}

func isOwnItemID(id string) bool { return itemIDPattern.MatchString(id) }
