package store

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// DefaultNamespace is the first token of every subject, unless another namespace is configured.
const DefaultNamespace = "holdfast"

// ErrNamespace is wrapped by the error for a malformed namespace.
var ErrNamespace = errors.New("must be 1 to 32 lower-case letters, digits, '_' or '-'")

// validNamespace excludes upper case, because stream names are the namespace in upper case and must be distinct.
var validNamespace = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,31}$`)

// names holds the stream names, bucket names and subject prefixes of one namespace.
// The comment on each prefix lists the tokens that follow it.
type names struct {
	namespace string

	jobsStream       string
	resultsStream    string
	deadLetterStream string
	submitStream     string
	batchesStream    string
	textStream       string
	stateBucket      string
	bodiesBucket     string

	// The subjects of the jobs stream.
	recordPrefix      string // <id>, or <batch>.<digest>
	dispatchPrefix    string // <pipeline>.<class>.<stage>.<job count bits>.<random>
	schedulePrefix    string // <pipeline>.<class>.<due minute>.<job count bits>.<random>
	staleMarkerPrefix string // <pipeline>.<state>.<dispatch token>, with <class> before the token for a job of a batch

	manifestPrefix    string // <batch>.<manifest name>.<chunk index>, or <batch>.purged.<digest>
	deadLetterPrefix  string // <pipeline>.<error type>.<component>.<batch>.<id>
	resultPrefix      string // <pipeline>.<id>
	resultWritePrefix string // the same; the results stream stores these messages under resultPrefix
	textPrefix        string // <id>
	storedTextPrefix  string // <id>; the text stream republishes its messages here
	submitPrefix      string // <pipeline>
	broadcastPrefix   string // <topic>; no stream stores these subjects
}

func newNames(namespace string) (names, error) {
	if !validNamespace.MatchString(namespace) {
		return names{}, fmt.Errorf("namespace %q %w", namespace, ErrNamespace)
	}

	upperCase := strings.ToUpper(namespace)
	return names{
		namespace: namespace,

		jobsStream:       upperCase + "_JOBS",
		resultsStream:    upperCase + "_RESULTS",
		deadLetterStream: upperCase + "_DLQ",
		submitStream:     upperCase + "_SUBMIT",
		batchesStream:    upperCase + "_BATCHES",
		textStream:       upperCase + "_TEXT",
		stateBucket:      upperCase + "_STATE",
		bodiesBucket:     upperCase + "_BODIES",

		recordPrefix:      namespace + "._j.",
		dispatchPrefix:    namespace + "._t.",
		schedulePrefix:    namespace + "._s.",
		staleMarkerPrefix: namespace + "._v.",

		manifestPrefix:    namespace + "._b.",
		deadLetterPrefix:  namespace + "._d.",
		resultPrefix:      namespace + ".results.",
		resultWritePrefix: namespace + "._e.",
		textPrefix:        namespace + "._o.",
		storedTextPrefix:  namespace + "._w.text.",
		submitPrefix:      namespace + ".submit.",
		broadcastPrefix:   namespace + "._w.",
	}, nil
}
