// Package producerids gives out producer ids, which each broker takes in blocks from a counter in
// the cluster's metadata.
//
// A producer id must be new to every log that it will be written to, or its first batches would
// pass for another producer's retries, and be lost. Logs move between clusters, and a restored
// backup forgets the ids given out since. So the counter skips a random distance:
//
//   - far, to leave the low ids that Kafka gives out, or to pass an id that a log has shown;
//   - a little, before each start's first block, and when a log with producers is adopted.
//
// A skip is only a large block that nobody uses, so the skips of several nodes at once add up.
package producerids

import (
	"context"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/iolock"
)

// The distances leave room for many skips below 2^53, up to which programs that keep numbers as
// doubles, such as those in JavaScript, are exact.
const (
	blockSize = 1000
	leastSkip = 1 << 24
	nearSkip  = 1 << 32
	farSkip   = 1 << 46
)

// An Allocator gives out the ids of one broker.
type Allocator struct {
	member        *member.Member
	highestInLogs func() int64

	lock      iolock.Mutex // held also while a block is taken from the controller
	next, end int64        // the rest of the block that this broker last took
}

// New returns an allocator that stays above the highest producer id that this broker's logs have shown.
func New(m *member.Member, highestInLogs func() int64) *Allocator {
	return &Allocator{member: m, highestInLogs: highestInLogs}
}

// Next returns an id that no producer has had.
func (a *Allocator) Next(ctx context.Context) (int64, error) {
	a.lock.Lock()
	defer a.lock.Unlock()
	highest, counter := a.highestInLogs(), a.member.Latest().NextProducerID
	mustSkip := a.end == 0 || highest >= counter
	// Another node that skipped may have adopted a log that has the ids of this block.
	outdated := counter-a.end >= leastSkip || a.next <= highest && highest < a.end
	if mustSkip || outdated || a.next == a.end {
		if err := a.takeBlock(ctx, mustSkip); err != nil { // clients try again on this code
			return -1, kerrors.Refuse(kerr.CoordinatorLoadInProgress, "%v", err)
		}
	}
	a.next++
	return a.next - 1, nil
}

// Skip takes every broker past the ids that this broker's logs have shown.
func (a *Allocator) Skip(ctx context.Context) error {
	a.lock.Lock()
	defer a.lock.Unlock()
	return a.takeBlock(ctx, true)
}

// takeBlock replaces this broker's block. The caller holds the lock.
func (a *Allocator) takeBlock(ctx context.Context, skip bool) error {
	count := int64(blockSize)
	if skip {
		count += skipDistance(a.member.Latest().NextProducerID, a.highestInLogs())
	}
	taken, err := a.member.Propose(ctx, metadata.TakeProducerIDs{Count: count})
	if err == nil {
		a.next, a.end = taken.NextProducerID-blockSize, taken.NextProducerID
	}
	return err
}

// skipDistance returns how far to move the counter. A counter that is out of date only makes it
// skip more than it must.
func skipDistance(counter, highestInLogs int64) int64 {
	if least := max(producers.LowestID, highestInLogs+1); counter < least {
		return least - counter + leastSkip + rand.Int64N(farSkip)
	}
	return leastSkip + rand.Int64N(nearSkip)
}
