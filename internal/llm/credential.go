package llm

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/textfile"
)

// keyFileCheckInterval is the longest time for which a key from a file is used without reading the file again.
const keyFileCheckInterval = time.Second

// Credential is the API key of a component. It is safe for concurrent use.
type Credential struct {
	// OnRotation, unless nil, is called with each new key from the file before that key is sent.
	OnRotation func(key string)

	headerName string
	// path is the file that holds the key, or empty.
	path string

	mu     sync.Mutex
	key    string
	readAt time.Time
}

// NewCredential returns the credential that sends key in the header headerName. An empty key is not sent.
// If path is not empty, the content of that file replaces key.
func NewCredential(key, path, headerName string) *Credential {
	return &Credential{key: key, path: path, headerName: headerName}
}

// IsValidKey reports whether key can be sent in a header.
func IsValidKey(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' })
}

// getKey returns the current key. It keeps the previous one while the file is missing, empty or malformed,
// as it may be while it is being replaced.
func (c *Credential) getKey() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.path == "" || time.Since(c.readAt) < keyFileCheckInterval {
		return c.key
	}

	c.readAt = time.Now()
	text, err := textfile.Read(c.path)
	key := strings.TrimSpace(text)
	if err == nil && key != "" && key != c.key && IsValidKey(key) {
		if c.OnRotation != nil {
			c.OnRotation(key)
		}
		c.key = key
	}
	return c.key
}

// refreshKey reads the file now, and reports whether it has another key than rejectedKey.
func (c *Credential) refreshKey(rejectedKey string) (isChanged bool) {
	c.mu.Lock()
	c.readAt = time.Time{}
	c.mu.Unlock()
	return c.getKey() != rejectedKey
}

// addHeader adds the current key to header, and returns that key.
func (c *Credential) addHeader(header http.Header) (key string) {
	key = c.getKey()
	// Azure takes its own keys in a header of its own, and Entra's JSON Web Tokens as bearer tokens.
	isWebToken := strings.HasPrefix(key, "eyJ") && strings.Count(key, ".") == 2
	switch {
	case key == "":
	case c.headerName == "Authorization" || isWebToken:
		header.Set("Authorization", "Bearer "+key)
	default:
		header.Set(c.headerName, key)
	}
	return key
}
