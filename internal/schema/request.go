package schema

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// maxCachedSourceBytes bounds the total size of the sources in requestCache.
const maxCachedSourceBytes = 1 << 20

// requestCache holds compiled schemas by source, because the jobs of a pipeline usually contain the same schemas.
var requestCache = struct {
	sync.Mutex
	schemas     map[string]*Schema
	sourceBytes int
}{schemas: map[string]*Schema{}}

// CompileFromRequest is Compile for a schema in a chat request. Providers also accept the syntax of drafts 7 and 4
// without a "$schema", so a source that is invalid in draft 2020-12 is read as one of those.
func CompileFromRequest(source string) (*Schema, error) {
	requestCache.Lock()
	cached := requestCache.schemas[source]
	requestCache.Unlock()
	if cached != nil {
		return cached, nil
	}

	var firstErr error
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft2020, jsonschema.Draft7, jsonschema.Draft4} {
		compiled, err := compileWithDraft(json.RawMessage(source), draft)
		if err == nil {
			cacheSchema(source, compiled)
			return compiled, nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return nil, firstErr
}

// cacheSchema adds compiled to requestCache. If the cache is full, it is cleared first.
func cacheSchema(source string, compiled *Schema) {
	if len(source) > maxCachedSourceBytes {
		return
	}
	requestCache.Lock()
	defer requestCache.Unlock()
	if requestCache.sourceBytes+len(source) > maxCachedSourceBytes {
		clear(requestCache.schemas)
		requestCache.sourceBytes = 0
	}
	requestCache.schemas[strings.Clone(source)] = compiled // source may be a substring of a much larger request.
	requestCache.sourceBytes += len(source)
}
