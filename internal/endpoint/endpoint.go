// Package endpoint holds what every HTTP endpoint needs, whether it belongs to Holdfast's own API (package httpapi)
// or to a provider-compatible protocol (package gateway): the handler type, error responses, request bodies, memory
// reservations and waiting for a job.
//
// An endpoint is a Func, which returns its Response or error and leaves the writing to the server. A Problem is an
// error with its HTTP status. A Scope holds the memory that one request has reserved.
package endpoint

import "net/http"

// Func handles one method of one path. The server converts its error with NewProblem, and then ignores the Response.
type Func func(*http.Request) (Response, error)

// Methods maps each HTTP method that a path accepts to its endpoint.
type Methods map[string]Func

// Route is one path and its endpoints.
type Route struct {
	// Path is matched exactly, unless it ends in a slash and is not "/". Such a path is a prefix,
	// and the rest of the request's path is the path value "id".
	Path    string
	Methods Methods
	// Public routes are served without the bearer token.
	Public bool
}

// Response is the outcome of an endpoint.
type Response struct {
	Status int
	Header http.Header
	// Body is written as JSON. A json.RawMessage is written without being validated.
	Body any
	// Handler, if not nil, writes the status and a body that is not JSON. Status and Body are then ignored.
	Handler http.Handler
}

// RespondOK returns body with status 200 and passes err on, so that it can wrap a call that returns both.
func RespondOK[T any](body T, err error) (Response, error) {
	return Response{Status: http.StatusOK, Body: body}, err
}
