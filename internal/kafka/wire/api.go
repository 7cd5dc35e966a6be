// Package wire speaks Kafka's protocol: framing, decoding in bounded memory, TLS and SASL
// logins, the table of API versions, and the Fetch response, whose records go from file to
// socket. It knows what no request means. A [Server] is given one [API] for each request that
// it is to serve, and conn.go describes how a connection runs them.
//
// These things always hold:
//
//   - A connection's requests take effect, and are answered, in the order sent.
//   - A request that is too large, cut off, malformed or unknown closes its own
//     connection, and costs no memory beyond the bytes that really arrived.
//   - Large requests share a budget, queued.max.request.bytes. A client that stalls
//     while it holds some of the budget is dropped once another request waits for it.
package wire

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/zerocopy"
)

// DefaultMaxBytes bounds the size of an API's requests, unless [API.UpTo] sets another bound.
const DefaultMaxBytes = 1 << 20

// An API is one row of the table that drives both dispatch and ApiVersions.
type API struct {
	key      int16
	min, max int16
	maxBytes int
	// pipelined lets a request begin while earlier pipelined requests are unanswered.
	pipelined bool
	// yielding ends a request's wait when the next request arrives.
	yielding bool
	begin    func(*Call, kmsg.Request) Wait
}

// A Call tells a handler who is asking.
type Call struct {
	// Context ends when a stopping server has run out of time. A handler that waits must heed it.
	Context  context.Context
	ClientID string
	Host     string // the client's address, without a port
	Listener string
	// Principal is User:NAME, or empty for a client that has not authenticated.
	Principal string
}

// A Wait is the second step of a request, which may block: for records to fetch, say, or for
// a sync. Its context ends when the client has gone or the server is stopping.
type Wait func(context.Context) Reply

// A Reply ends a request. With no Message nothing is sent.
type Reply struct {
	Message kmsg.Response
	// Records has one entry, perhaps nil, for each partition of a Fetch response, in order.
	// The server closes them. Without any, the message is sent with the records that it holds.
	Records []*zerocopy.Range
	// Hangup, if set, closes the connection for this reason.
	Hangup error
}

// An Interceptor stands before the first step of every request, those of a login included. It
// returns what begin does, or a Wait of its own.
type Interceptor func(request kmsg.Request, begin func() Wait) Wait

func (intercept Interceptor) before(a API) API {
	begin := a.begin
	a.begin = func(call *Call, request kmsg.Request) Wait {
		return intercept(request, func() Wait { return begin(call, request) })
	}
	return a
}

// Now returns the Wait of a reply that is ready.
func Now(message kmsg.Response) Wait {
	return func(context.Context) Reply { return Reply{Message: message} }
}

// Answer makes an API of a handler that has its response when it returns.
func Answer[Q kmsg.Request, R kmsg.Response](minVersion, maxVersion int16, handle func(*Call, Q) R) API {
	return Defer(minVersion, maxVersion, func(call *Call, request Q) Wait { return Now(handle(call, request)) })
}

// Defer makes an API of a handler in two steps: begin, and the Wait that begin returns. The
// Wait may block for long, since by then the request holds none of the budget.
func Defer[Q kmsg.Request](minVersion, maxVersion int16, begin func(*Call, Q) Wait) API {
	var request Q // a nil pointer, which Key does not follow
	return API{
		key: request.Key(), min: minVersion, max: maxVersion, maxBytes: DefaultMaxBytes,
		begin: func(call *Call, request kmsg.Request) Wait { return begin(call, request.(Q)) },
	}
}

// UpTo returns the API with another bound on a request's size.
func (a API) UpTo(maxBytes int) API {
	a.maxBytes = maxBytes
	return a
}

// Pipelined returns an API whose first step may run while earlier requests are in their
// second. The first step must keep none of the request's byte slices, which are then reused.
// The second must end by itself: it keeps its share of the budget, and goes on when the
// client has gone.
func (a API) Pipelined() API {
	a.pipelined = true
	return a
}

// Yielding returns an API whose second step's context also ends when the connection's next request
// arrives. A client can then cut a long poll short without losing its answer; see [Client.Poll].
func (a API) Yielding() API {
	a.yielding = true
	return a
}
