package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/json/jsontext"
	"hash"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/job"
)

// digestSize is the length of a digest in bytes. Job ids and manifests have the digest in hexadecimal.
const digestSize = 16

// computeDigest returns the digest of row in hexadecimal. row.Input must be compact JSON.
// The result is part of the stored format: if it changed, a resubmitted batch would run and pay for every row again.
func computeDigest(planVersion string, row job.Row) string {
	hasher := sha256.New()
	hasher.Write(strconv.AppendQuote([]byte(planVersion), row.ID))
	writeSortedMembers(hasher, row.Input)
	return hex.EncodeToString(hasher.Sum(nil)[:digestSize])
}

// writeSortedMembers writes value to hasher. If value is an object, it sorts the top-level members by name, because
// the order of a file's columns has no meaning. Nested members keep their order, because a model follows the order
// of a schema's properties.
func writeSortedMembers(hasher hash.Hash, value json.RawMessage) {
	if len(value) <= len("{}") || value[0] != '{' {
		hasher.Write(value)
		return
	}

	type member struct {
		name string
		// text is the member as value spells it: the quoted name, the colon and the value.
		text []byte
	}
	members := make([]member, 0, 16)
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	_, _ = decoder.ReadToken() // value is valid, so no read fails
	for start := int64(len("{")); decoder.PeekKind() == '"'; start = decoder.InputOffset() + int64(len(",")) {
		nameToken, _ := decoder.ReadToken()
		name := nameToken.String()
		_, _ = decoder.ReadValue()
		members = append(members, member{name: name, text: value[start:decoder.InputOffset()]})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })

	separator := []byte("{")
	for _, member := range members {
		hasher.Write(separator)
		hasher.Write(member.text)
		separator[0] = ','
	}
	hasher.Write([]byte("}"))
}

// jobDigest is a digest in binary form.
type jobDigest [digestSize]byte

func parseDigest(hexDigest string) (digest jobDigest) {
	decoded, _ := hex.DecodeString(hexDigest) // Manifests and record subjects contain only results of computeDigest.
	copy(digest[:], decoded)
	return digest
}

func (d jobDigest) String() string { return hex.EncodeToString(d[:]) }

// digestSet is a set of digests. It keeps the first 8 bytes of each, which is enough to tell the rows of a batch apart.
// Its zero value is empty.
type digestSet struct {
	prefixes []uint64
	isSorted bool
}

func (s *digestSet) addDigest(hexDigest string) {
	s.prefixes = append(s.prefixes, parseDigestPrefix(hexDigest))
	s.isSorted = false
}

// containsDigest sorts the set on its first call after addDigest, so it is not safe for concurrent use.
func (s *digestSet) containsDigest(hexDigest string) bool {
	if !s.isSorted {
		slices.Sort(s.prefixes)
		s.isSorted = true
	}
	_, found := slices.BinarySearch(s.prefixes, parseDigestPrefix(hexDigest))
	return found
}

func parseDigestPrefix(hexDigest string) uint64 {
	prefix, _ := strconv.ParseUint(hexDigest[:min(len(hexDigest), 16)], 16, 64) // 16 hexadecimal digits always fit.
	return prefix
}
