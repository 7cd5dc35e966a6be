// Package wire speaks Kafka's protocol: framing, guarded decoding, the table of
// API versions, and the Fetch response, whose records go from file to socket.
//
// These things always hold:
//
//   - A connection's requests take effect, and are answered, in the order sent.
//   - A request that is too large, cut off, malformed or unknown closes its own
//     connection, and costs no memory beyond the bytes that really arrived.
//   - Large requests share a budget of bytes. A client that stalls while it holds
//     some of it is dropped once another waits.
package wire

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/zerocopy"
)

// DefaultMaxBytes bounds the requests of an API that says nothing else.
const DefaultMaxBytes = 1 << 20

// An API is one row of the table that drives both dispatch and ApiVersions.
type API struct {
	key      int16
	min, max int16
	maxBytes int
	// pipelined lets a request begin while earlier pipelined ones wait.
	pipelined bool
	begin     func(*Call, kmsg.Request) Wait
}

// A Call tells a handler who is asking.
type Call struct {
	// Context ends when the server stops. A handler that waits must heed it.
	Context  context.Context
	ClientID string
	Host     string // the client's address, without a port
	Listener string
	// Principal is User:NAME, or empty for a client that has not authenticated.
	Principal string
}

// A Wait is the second step of a request. Its context ends when waiting has no
// more point: the client has gone, or the server is stopping.
type Wait func(context.Context) Reply

// A Reply ends a request. With no Message nothing is sent.
type Reply struct {
	Message kmsg.Response
	// Records has one entry, perhaps nil, for each partition of a Fetch response.
	// The server closes them.
	Records []*zerocopy.Range
	// Hangup, if set, closes the connection for this reason.
	Hangup error
}

// Now is the Wait of a reply that is ready.
func Now(message kmsg.Response) Wait {
	return func(context.Context) Reply { return Reply{Message: message} }
}

// Answer makes an API of a handler that answers without parking.
func Answer[Q kmsg.Request, R kmsg.Response](minVersion, maxVersion int16, handle func(*Call, Q) R) API {
	return Defer(minVersion, maxVersion, func(call *Call, request Q) Wait { return Now(handle(call, request)) })
}

// Defer makes an API of a handler in two steps. The second may park for long,
// since it holds none of the budget.
func Defer[Q kmsg.Request](minVersion, maxVersion int16, begin func(*Call, Q) Wait) API {
	var request Q // nil, but Key does not look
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

// Pipelined returns an API whose first step runs while earlier requests are in
// their second. That step must keep none of the request's byte slices, and the
// second must end by itself, since only a stopping server cuts it short.
func (a API) Pipelined() API {
	a.pipelined = true
	return a
}
