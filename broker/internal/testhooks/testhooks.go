// Package testhooks is how brokertest reaches into a broker. The hooks travel in the context of
// the start, as those of net/http/httptrace do, so that the broker's own API shows none of them.
package testhooks

import (
	"context"

	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// Hooks may each be nil.
type Hooks struct {
	// Intercept sees the requests of clients, and none of other nodes.
	Intercept wire.Interceptor
	// Roster stands in for the heartbeats of nodes that run in memory.
	Roster *quorum.Roster
	// OnRun is given the parts of each run, before they serve clients.
	OnRun func(node *api.Node, clients *wire.Server)
	// SkipHandOver is asked as the broker closes. With true it leaves without a word to the other nodes.
	SkipHandOver func() bool
}

type key struct{}

// With returns the context for a broker's start.
func With(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, key{}, hooks)
}

// From returns the hooks of a start. Outside of tests there are none.
func From(ctx context.Context) Hooks {
	hooks, _ := ctx.Value(key{}).(Hooks)
	return hooks
}
