package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// connectTimeout is short enough for a command to report a missing server within two seconds.
const connectTimeout = 1600 * time.Millisecond

// GetDefaultURL returns the NATS URL of a command that has no --nats.
func GetDefaultURL() string { return cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL) }

// Connect connects to one of the comma-separated serverURLs. After that, the connection reconnects without limit.
func (c *Credentials) Connect(serverURLs string, extraOptions ...nats.Option) (*nats.Conn, error) {
	serverCount, err := countServers(serverURLs)
	if err != nil {
		return nil, err
	}
	options, err := c.buildOptions()
	if err != nil {
		return nil, Usagef("%w", err)
	}
	options = append(options,
		nats.MaxReconnects(-1), nats.ReconnectWait(500*time.Millisecond), nats.NoCallbacksAfterClientClose(),
		nats.PingInterval(3*time.Second), nats.Timeout(connectTimeout),
		// The dialer resolves host names, so that its timeout also covers DNS.
		nats.SkipHostLookup(), nats.SetCustomDialer(&net.Dialer{Timeout: connectTimeout / time.Duration(serverCount)}))

	conn, err := nats.Connect(serverURLs, append(options, extraOptions...)...)
	if err != nil {
		return nil, explainConnectError(err, Redact(serverURLs))
	}
	return conn, nil
}

// explainConnectError returns an error that says how to fix err. redactedURL must contain no credentials.
func explainConnectError(err error, redactedURL string) error {
	// A failure in any operation but dial, such as a TLS alert, shows that a server is listening.
	networkError, ok := errors.AsType[*net.OpError](err)
	isUnreachable := ok && (networkError.Op == "dial" || networkError.Timeout())

	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("NATS at %s refused the credentials: set HOLDFAST_TOKEN to the worker's, "+
			"or give --creds, --nkey, --token, or --nats-user and --password", redactedURL)
	case errors.Is(err, nats.ErrNoServers), isUnreachable:
		return fmt.Errorf(`no NATS server answers at %s: start one with "worker" or "worker demo", or name another with --nats`,
			redactedURL)
	case errors.Is(err, nats.ErrTLS):
		return fmt.Errorf("connect to NATS at %s: %w: check the certificates in --tlsca, --tlscert and --tlskey", redactedURL, err)
	default:
		return fmt.Errorf("connect to NATS at %s: %w", redactedURL, err)
	}
}

// countServers counts the comma-separated serverURLs. It also validates them, because the NATS client's own error
// for a malformed URL would include its password.
func countServers(serverURLs string) (int, error) {
	servers := strings.Split(strings.Trim(serverURLs, ", "), ",")
	for _, server := range servers {
		server = strings.TrimSpace(server)
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		parsed, err := url.Parse(server)
		if err != nil || parsed.Host == "" || parsed.User == nil && strings.Contains(server, "@") {
			return 0, Usagef("the NATS URL is malformed: expected nats://HOST:PORT, with any user and password percent-encoded")
		}
	}
	return len(servers), nil
}

// Redact removes the credentials from serverURLs, by dropping everything up to and including the last "@".
func Redact(serverURLs string) string { return serverURLs[strings.LastIndex(serverURLs, "@")+1:] }
