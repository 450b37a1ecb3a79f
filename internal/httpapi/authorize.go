package httpapi

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/holdfast/holdfast/internal/endpoint"
)

// authorizeRequest rejects cross-origin browser requests, and requests without the token unless route is public.
// On a server with no token, it rejects requests whose Host header is not local.
func (s *server) authorizeRequest(r *http.Request, route endpoint.Route) error {
	// The standard check allows every GET, but here a GET can hold a connection for minutes. It is checked as a POST.
	if s.originChecker.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil {
		return endpoint.Problemf(http.StatusForbidden, "forbidden", "cross-origin browser requests are not allowed")
	}

	switch {
	case s.Token == "" && !isLocalHost(r.Host):
		return endpoint.Problemf(http.StatusForbidden, "forbidden",
			"without HOLDFAST_TOKEN, the Host header must be localhost or a loopback address")
	case s.Token != "" && !route.Public && !hasToken(r, s.Token):
		problem := endpoint.Problemf(http.StatusUnauthorized, "unauthorized",
			`send the worker's HOLDFAST_TOKEN as "Authorization: Bearer TOKEN"`)
		return problem.WithHeader("WWW-Authenticate", "Bearer")
	}
	return nil
}

// isLocalHost reports whether host is empty, localhost or a loopback address. It is false for any other name that
// resolves to 127.0.0.1, which prevents DNS rebinding.
func isLocalHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return name == "" || strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

// hasToken reports whether r has expected as its bearer token, or in the header that Anthropic's older SDKs use.
func hasToken(r *http.Request, expected string) bool {
	isExpected := func(actual string) bool {
		return subtle.ConstantTimeCompare([]byte(strings.TrimSpace(actual)), []byte(expected)) == 1
	}
	scheme, bearerToken, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && isExpected(bearerToken) || isExpected(r.Header.Get("X-Api-Key"))
}
