package mcpclient

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// exchange is the state of one tool call or handshake. Its context carries it through the SDK to the connection.
type exchange struct {
	// idempotencyKey is empty for a handshake.
	idempotencyKey string
	cancel         context.CancelCauseFunc
	requestID      jsonrpc.ID
	// isSent means that the server may have received the request.
	isSent bool
	// isNotification is set while the message that is being written expects no response.
	isNotification bool
	// result is the tool's result as the server encoded it.
	result json.RawMessage
}

type exchangeKey struct{}

func newExchange(ctx context.Context, idempotencyKey string) (context.Context, *exchange) {
	created := &exchange{idempotencyKey: idempotencyKey}
	ctx, created.cancel = context.WithCancelCause(context.WithValue(ctx, exchangeKey{}, created))
	return ctx, created
}

// getExchange returns the exchange that ctx carries, or nil.
func getExchange(ctx context.Context) *exchange {
	carried, _ := ctx.Value(exchangeKey{}).(*exchange)
	return carried
}

// connection wraps the SDK's transport and connection, to record what the SDK does not expose:
// whether a call was sent, the bytes of its result, and when the connection failed.
type connection struct {
	mcp.Connection
	transport    mcp.Transport
	startTimeout time.Duration
	// describeError returns the message for the error that ended the connection.
	describeError func(error) string
	// release frees the connection's resources, such as its child process.
	release func()
	// writeSemaphore is held during a write to a pipe. It is nil for HTTP.
	writeSemaphore chan struct{}

	// pendingCalls maps the request ids of tool calls to their exchanges.
	pendingCalls    sync.Map
	protocolVersion atomic.Pointer[string]
	// firstTimeout is the time of the first call timeout since the server's last message, or nil.
	firstTimeout atomic.Pointer[time.Time]
	// readFailed is closed once readErr is set.
	readFailed chan struct{}
	readErr    error
}

// Connect implements mcp.Transport.
func (c *connection) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	c.readFailed = make(chan struct{})
	c.Connection, err = c.transport.Connect(ctx)
	return c, err
}

// Write implements mcp.Connection.
func (c *connection) Write(ctx context.Context, message jsonrpc.Message) error {
	exchange := getExchange(ctx)
	request, isRequest := message.(*jsonrpc.Request)
	// A cancellation is written after its exchange has returned, so it must not modify the exchange.
	if exchange == nil || !isRequest || request.Method == "notifications/cancelled" {
		_, err := c.writeMessage(context.WithValue(ctx, exchangeKey{}, nil), message)
		return err
	}

	exchange.requestID = request.ID
	exchange.isNotification = !request.IsCall()
	if exchange.idempotencyKey != "" {
		c.pendingCalls.Store(request.ID, exchange)
	}
	var err error
	exchange.isSent, err = c.writeMessage(ctx, message)
	return err
}

// writeMessage returns when ctx ends, even if the pipe is full.
// A write that has started continues in the background, because a partial message would corrupt the next one.
func (c *connection) writeMessage(ctx context.Context, message jsonrpc.Message) (isSent bool, err error) {
	if c.writeSemaphore == nil {
		return true, c.Connection.Write(ctx, message)
	}
	select {
	case c.writeSemaphore <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}

	writeResult := make(chan error, 1)
	go func() {
		writeResult <- c.Connection.Write(ctx, message)
		<-c.writeSemaphore
	}()
	select {
	case err := <-writeResult:
		return err == nil, err
	case <-ctx.Done():
		return true, ctx.Err()
	}
}

// Read implements mcp.Connection. The SDK does not call it again after an error.
func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	if err != nil {
		c.readErr = err
		close(c.readFailed)
		return nil, err
	}
	c.firstTimeout.Store(nil)

	response, isResponse := message.(*jsonrpc.Response)
	if !isResponse || response.Error != nil {
		return message, nil
	}
	pending, isToolResult := c.pendingCalls.LoadAndDelete(response.ID)
	if isToolResult {
		// The exchange gets the original bytes, and the SDK decodes an empty result.
		pending.(*exchange).result = response.Result
		response.Result = json.RawMessage(`{"content":[]}`)
	} else if c.protocolVersion.Load() == nil {
		var initializeResult struct {
			Version *string `json:"protocolVersion"`
		}
		if jsonx.Unmarshal(response.Result, &initializeResult) == nil {
			c.protocolVersion.Store(initializeResult.Version)
		}
	}
	return message, nil
}

// recordTimeout records that a call timed out at now, and returns the time since c.firstTimeout.
func (c *connection) recordTimeout(now time.Time) time.Duration {
	if first := c.firstTimeout.Load(); first != nil {
		return now.Sub(*first)
	}
	c.firstTimeout.Store(&now)
	return 0
}

// classifyError returns the failure for err, which the SDK returned for a request that was made with ctx.
func (c *connection) classifyError(ctx context.Context, err error) *requestFailure {
	for _, candidate := range []error{context.Cause(ctx), err} {
		if failure, ok := errors.AsType[*requestFailure](candidate); ok {
			return failure
		}
	}
	if rpcError, ok := errors.AsType[*jsonrpc.Error](err); ok && !errors.Is(err, mcp.ErrConnectionClosed) {
		return classifyRPCError(rpcError)
	}

	select {
	case <-c.readFailed:
		err = c.readErr
	default:
	}
	failure := newOutageFailure("the session ended: " + c.describeError(err))
	failure.needsNewSession = true
	return failure
}
