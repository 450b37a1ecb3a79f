package fake

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	sessionHeader = "Mcp-Session-Id"
	// memberHeader marks a Reply whose Body is the "result" or the "error" member of a JSON-RPC response. It is not sent.
	memberHeader = "Fake-Mcp-Member"

	methodNotFoundCode = -32601
)

// MCPServer is a running MCP server. Its URL is the endpoint, and only tool calls count as its calls.
type MCPServer struct {
	*Server

	sessionsMu   sync.Mutex
	liveSessions map[string]bool
	// sessionCount counts every session that has been opened.
	sessionCount int
}

// MCP starts an MCP server that uses the streamable HTTP transport with sessions, and accepts any tool name.
//
// A Call's Body is the tool's arguments, and its header Mcp-Name is the tool's name. A Reply's Text or Body is the tool's text;
// ToolResult, ToolError and RPCError make other answers. A Reply with a Status or a Content-Type is sent unchanged.
func MCP(respond Responder) *MCPServer {
	// The transport receives every HTTP request. The embedded Server only records and answers the tool calls among them.
	s := &MCPServer{Server: &Server{respond: respond}, liveSessions: map[string]bool{}}
	transport := HTTP(s.handleMessage)
	transport.Discard()
	s.URL = transport.URL + "/mcp"
	s.httpServer = transport.httpServer
	return s
}

// ToolResult returns a reply with a complete result, such as {"content": [], "structuredContent": {"hits": 3}}.
func ToolResult(result string) Reply {
	return Reply{Header: http.Header{memberHeader: {"result"}}, Body: result}
}

// ToolError returns a result in which the tool reports that it failed.
func ToolError(text string) Reply { return ToolResult(encodeTextResult(text, true)) }

// RPCError returns a JSON-RPC error, such as code -32602 for an unknown tool.
func RPCError(code int, message string) Reply {
	body := fmt.Sprintf(`{"code":%d,"message":%s}`, code, jsonx.String(message))
	return Reply{Header: http.Header{memberHeader: {"error"}}, Body: body}
}

func encodeTextResult(text string, isError bool) string {
	return fmt.Sprintf(`{"content":[{"type":"text","text":%s}],"isError":%t}`, jsonx.String(text), isError)
}

// Forget deletes all sessions, as a restart of the server would.
func (s *MCPServer) Forget() {
	s.sessionsMu.Lock()
	defer s.sessionsMu.Unlock()
	clear(s.liveSessions)
}

// Sessions returns how many sessions have been opened, including those that have ended.
func (s *MCPServer) Sessions() int {
	s.sessionsMu.Lock()
	defer s.sessionsMu.Unlock()
	return s.sessionCount
}

type mcpRequest struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"params"`
}

// handleMessage is the Responder of the transport.
func (s *MCPServer) handleMessage(call Call) Reply {
	var request mcpRequest
	if call.Method == http.MethodPost && jsonx.Unmarshal([]byte(call.Body), &request) != nil {
		return Reply{Status: http.StatusBadRequest, Body: "not a JSON-RPC message"}
	}

	reply, isHandled := s.handleSessionMessage(call, request)
	if !isHandled {
		call.Body = string(request.Params.Arguments)
		call.Header.Set("Mcp-Name", request.Params.Name)
		respond := s.recordCall(&call, nil)
		reply = respond(call)
	}
	return wrapInRPCResponse(reply, request.ID)
}

// wrapInRPCResponse returns reply as the JSON-RPC response to requestID, unless reply sets its own status or content type.
func wrapInRPCResponse(reply Reply, requestID json.RawMessage) Reply {
	member := reply.Header.Get(memberHeader)
	if member == "" {
		if reply.Status != 0 && reply.Status != http.StatusOK || reply.Header.Get("Content-Type") != "" {
			return reply
		}
		member = "result"
		reply.Body = encodeTextResult(cmp.Or(reply.Body, reply.Text), false)
	}
	reply.Header = reply.Header.Clone()
	reply.Header.Del(memberHeader)
	reply.Body = fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%q:%s}`, requestID, member, reply.Body)
	return reply
}

// handleSessionMessage answers every request except a tool call in a live session, for which isHandled is false.
func (s *MCPServer) handleSessionMessage(call Call, request mcpRequest) (reply Reply, isHandled bool) {
	s.sessionsMu.Lock()
	defer s.sessionsMu.Unlock()
	sessionID := call.Header.Get(sessionHeader)
	switch {
	case request.Method == "initialize":
		sessionID = rand.Text()
		s.liveSessions[sessionID] = true
		s.sessionCount++
		reply = ToolResult(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"fake","version":"1"}}`)
		reply.Header.Set(sessionHeader, sessionID)
	case sessionID == "":
		reply = Reply{Status: http.StatusBadRequest, Body: "initialize comes first"}
	case !s.liveSessions[sessionID]:
		reply = Reply{Status: http.StatusNotFound, Body: "session not found"}
	case call.Method == http.MethodDelete:
		delete(s.liveSessions, sessionID)
		reply.Status = http.StatusNoContent
	case call.Method != http.MethodPost:
		reply.Status = http.StatusMethodNotAllowed
	case request.ID == nil: // A message without an id is a notification.
		reply.Status = http.StatusAccepted
	case request.Method == "ping":
		reply = ToolResult("{}")
	case request.Method != "tools/call":
		reply = RPCError(methodNotFoundCode, "method not found")
	default:
		return Reply{}, false
	}
	return reply, true
}
