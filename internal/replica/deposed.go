package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A leader that is cut off from the controller, or cannot store the metadata, may have been replaced
// without knowing it. A client that has used its successor can still come back to it, as franz-go does once it
// has been told the old leader epoch five times. That client is then ahead of this log.
//
// The usual answers to such a client say that records have been lost, and the client acts on that: a
// consumer resets its offset, and a producer starts new sequences, which turns its retries into
// duplicates. So a leader gives those answers only while it knows its metadata to be current.

var errMayBeDeposed = kerrors.Refuse(kerr.NotLeaderForPartition,
	"the client is ahead of this log, and this broker cannot tell whether it still leads")

// refuseAhead returns the verdict on a client that is ahead of this log, or a retriable error in its place.
func (r *Replica) refuseAhead(verdict error) error {
	if r.manager.config.IsCurrent() {
		return verdict
	}
	return errMayBeDeposed
}
