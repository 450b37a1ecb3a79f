package httpapi

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/dashboard"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/gateway"
	"github.com/holdfast/holdfast/job"
)

// buildRoutes returns every route, with the more specific of two overlapping paths first.
// Each must be described in api/openapi.yaml.
func (s *server) buildRoutes() []endpoint.Route {
	dashboardMethods := wrapHandler(dashboard.Handler())
	routes := []endpoint.Route{
		{Path: "/jobs", Methods: endpoint.Methods{http.MethodGet: s.listJobs, http.MethodPost: s.submitJob}},
		{Path: "/jobs/", Methods: endpoint.Methods{http.MethodGet: s.getJobOrEvents, http.MethodDelete: s.cancelJob}},
		{Path: "/usage", Methods: endpoint.Methods{http.MethodGet: s.getUsage}},
		{Path: "/batches", Methods: endpoint.Methods{http.MethodGet: s.listBatches}},
		{Path: "/batches/", Methods: endpoint.Methods{
			http.MethodGet: s.getBatchOrResults, http.MethodPost: s.setBatchState, http.MethodDelete: s.deleteBatch,
		}},
		{Path: "/pipelines", Methods: endpoint.Methods{http.MethodGet: s.listPipelines}},
		{Path: "/pipelines/", Methods: endpoint.Methods{http.MethodPost: s.setPipelineState}},
		{Path: "/circuits", Methods: endpoint.Methods{http.MethodGet: s.listCircuits}},
		{Path: "/circuits/", Methods: endpoint.Methods{http.MethodPost: s.setCircuitState}},
		{Path: "/dlq", Methods: endpoint.Methods{http.MethodGet: s.listDeadLetters}},
		{Path: "/dlq/stats", Methods: endpoint.Methods{http.MethodGet: s.getDeadLetterStats}},
		{Path: "/dlq/replay", Methods: endpoint.Methods{http.MethodPost: s.replayDeadLetters}},
		{Path: "/dlq/retry/", Methods: endpoint.Methods{http.MethodPost: s.retryDeadLetter}},
		{Path: "/dlq/resolve/", Methods: endpoint.Methods{http.MethodPost: s.resolveDeadLetter}},
		{Path: "/dlq/", Methods: endpoint.Methods{http.MethodGet: s.getDeadLetter, http.MethodDelete: s.purgeDeadLetter}},
		{Path: "/status", Methods: endpoint.Methods{http.MethodGet: s.getStatus}},
		{Path: "/health", Methods: endpoint.Methods{http.MethodGet: s.getHealth}},
		{Path: "/healthz", Methods: endpoint.Methods{http.MethodGet: s.checkLiveness}, Public: true},
		{Path: "/readyz", Methods: endpoint.Methods{http.MethodGet: s.checkReadiness}, Public: true},
		{Path: "/", Methods: dashboardMethods, Public: true},
		{Path: "/assets/", Methods: dashboardMethods, Public: true},
	}
	if s.Metrics != nil {
		routes = append(routes, endpoint.Route{Path: "/metrics", Methods: wrapHandler(s.Metrics)})
	}

	protocols := gateway.New(gateway.Options{Client: s.Client, JobWaiter: s.jobWaiter, Logger: s.Logger})
	return append(routes, protocols.ListRoutes()...)
}

// ListRoutes returns what Serve would serve with options, as sorted "METHOD /path" strings.
// A path that takes an id ends in a slash.
func ListRoutes(options Options) []string {
	var operations []string
	for _, route := range newServer(context.Background(), options).routes {
		for method := range route.Methods {
			operations = append(operations, method+" "+route.Path)
		}
	}
	slices.Sort(operations)
	return operations
}

// wrapHandler returns a GET endpoint whose response is written by handler.
func wrapHandler(handler http.Handler) endpoint.Methods {
	return endpoint.Methods{
		http.MethodGet: func(*http.Request) (endpoint.Response, error) { return endpoint.Response{Handler: handler}, nil },
	}
}

// routeRequest authorises r and calls its endpoint. It does not use http.ServeMux, which redirects paths that
// contain "//" or "..", because an id may contain both.
func (s *server) routeRequest(r *http.Request) (endpoint.Response, error) {
	path := r.URL.EscapedPath()
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	route, allowedMethods := s.findRoute(method, path)
	if err := s.authorizeRequest(r, route); err != nil {
		return endpoint.Response{}, err
	}

	if len(allowedMethods) == 0 {
		return endpoint.Response{}, endpoint.Problemf(http.StatusNotFound, "not_found",
			"no endpoint has the path %s", job.TruncateString(path, job.MaxID))
	}
	handle := route.Methods[method]
	if handle == nil {
		allow := strings.Join(allowedMethods, ", ")
		problem := endpoint.Problemf(http.StatusMethodNotAllowed, "method_not_allowed", "this path accepts only %s", allow)
		return endpoint.Response{}, problem.WithHeader("Allow", allow)
	}
	if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
		return endpoint.Response{}, endpoint.Invalidf("the query is malformed: %v", err)
	}

	if takesID(route) {
		id := r.URL.Path[len(route.Path):]
		if id == "" {
			// Browsers and many libraries rewrite "." and ".." in a path, however they are escaped, so ?id= works too.
			id = r.URL.Query().Get("id")
		}
		if id == "" {
			return endpoint.Response{}, endpoint.Invalidf("the id is missing: use %s{id}", route.Path)
		}
		r.SetPathValue("id", id)
	}
	return handle(r)
}

// findRoute returns the first route that matches both path and method, so that GET /dlq/replay reads the dead letter
// whose id is "replay". If there is none, match is zero and allowedMethods lists the methods that path accepts.
// allowedMethods is empty only if no route matches path.
func (s *server) findRoute(method, path string) (match endpoint.Route, allowedMethods []string) {
	for _, route := range s.routes {
		matchesPath := path == route.Path || takesID(route) && strings.HasPrefix(path, route.Path)
		if !matchesPath {
			continue
		}
		if route.Methods[method] != nil {
			return route, []string{method}
		}
		allowedMethods = slices.AppendSeq(allowedMethods, maps.Keys(route.Methods))
	}
	slices.Sort(allowedMethods)
	return endpoint.Route{}, slices.Compact(allowedMethods)
}

// takesID reports whether route.Path is a prefix that an id follows.
func takesID(route endpoint.Route) bool {
	return route.Path != "/" && strings.HasSuffix(route.Path, "/")
}

// parseAction splits the path value "id", of the form NAME/ACTION, and requires ACTION to be one of allowedActions.
// It returns name and action even with an error.
func parseAction(r *http.Request, allowedActions ...string) (name, action string, err error) {
	name, action, _ = strings.Cut(r.PathValue("id"), "/")
	if !slices.Contains(allowedActions, action) {
		err = endpoint.Problemf(http.StatusNotFound, "not_found", "the path must end in /%s", strings.Join(allowedActions, " or /"))
	}
	return name, action, err
}
