package mcpclient

import (
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/holdfast/holdfast/job"
)

// codeUnsupportedVersion is the JSON-RPC error code for a protocol version that the server does not support.
const codeUnsupportedVersion = -32022

// requestFailure is the failure of one request, and what it shows about the session.
type requestFailure struct {
	job.Failure
	// needsNewSession means that later calls must not use this session.
	needsNewSession bool
	// canResend means that the request did not reach the tool, and may succeed in a new session.
	canResend bool
	// lacksParamHeader means that the request lacked an Mcp-Param header that the tool's schema requires.
	lacksParamHeader bool
	// isVersionDependent means that the request may succeed with another protocol version.
	isVersionDependent bool
	// isInternalError marks the error code -32603, which is transient only if it prevents a session from starting.
	isInternalError bool
}

func (f *requestFailure) Error() string { return f.Message }

func newFallbackFailure(message string) *requestFailure {
	return &requestFailure{Verdict: job.Fallback, Message: message}
}

func newOutageFailure(message string) *requestFailure {
	return &requestFailure{Verdict: job.Retry, Unhealthy: true, Message: message}
}

func newClosedFailure() *requestFailure {
	return &requestFailure{Verdict: job.Retry, Message: "the component is closed"}
}

// classifyRPCError returns the failure for a JSON-RPC error that the server sent.
func classifyRPCError(err *jsonrpc.Error) *requestFailure {
	failure := newFallbackFailure(fmt.Sprintf("MCP error %d: %s", err.Code, err.Message))
	switch err.Code {
	case jsonrpc.CodeInternalError: // SDKs use this code for any error of a tool's handler, such as "no such customer".
		failure.isInternalError = true
	case codeUnsupportedVersion, jsonrpc.CodeMethodNotFound, jsonrpc.CodeInvalidRequest, jsonrpc.CodeInvalidParams:
		failure.isVersionDependent = true
	}
	return failure
}
