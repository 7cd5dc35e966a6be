package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/store/iolock"
)

const groupsInterval = time.Second

// A groupCopier copies the committed offsets of the source's groups whose coordinator this broker is.
type groupCopier struct {
	*run
	findings findingsBoard
	passing  iolock.Mutex // held for a pass, so that older offsets never follow newer ones
}

// commits are groups' offsets, by group.
type commits map[string][]group.SourceOffset

// groupsCopied is the outcome of a pass.
type groupsCopied struct {
	Coordinators []int32  `json:"coordinators"` // the partitions of __consumer_offsets whose groups it has covered
	InUse        []string `json:"inUse"`
}

func (c *groupCopier) refresh(ctx context.Context) {
	var found Findings
	listing, err := c.source.listGroups(ctx)
	var copied groupsCopied
	if len(listing.groups) > 0 { // some brokers may have answered
		var failure error
		copied, failure = c.copy(ctx, listing.groups, nil)
		err = cmp.Or(err, failure)
	}
	if ctx.Err() != nil {
		return
	}
	var failure error
	if err != nil && c.router.findings.read().Problems == nil { // the router tells of a source that is gone
		failure = fmt.Errorf("cannot copy all committed offsets: %w", err)
	}
	found.noteOf("Groups that are in use here keep their own offsets: %s. To copy one again, stop it and delete it here.", copied.InUse)
	found.noteOf("Share groups are not copied: %s.", listing.shareGroups)
	c.findings.post(c.Logger, found, failure)
	c.learnTransactionalIDs(ctx)
}

// copy makes one pass. For a promotion, final has the ends of the partitions, and no transaction may have offsets pending.
// Otherwise the ends are looked up. It copies what it can, also when it returns an error.
func (c *groupCopier) copy(ctx context.Context, groups []string, final map[records.TopicPartition]int64) (copied groupsCopied, _ error) {
	c.passing.Lock()
	defer c.passing.Unlock()
	if err := c.EnsureOffsetsTopic(ctx); err != nil {
		return copied, err
	}
	copied.Coordinators = c.Groups.Led()
	groups = slices.DeleteFunc(slices.Clone(groups), func(id string) bool {
		_, led := slices.BinarySearch(copied.Coordinators, c.Groups.PartitionFor(id))
		return !led
	})
	found, failure := c.source.commitsOf(ctx, c.Image(), groups, final != nil)
	ends := final
	if ends == nil {
		ends = c.endsOf(ctx, found)
	}
	waits := map[string]func(context.Context) (error, error){}
	for id, offsets := range found {
		offsets = withinEnds(offsets, ends)
		waits[id] = coordinator.Begin(c.Groups, c.Groups.PartitionFor(id), func(m *group.Machine, now time.Time, reply func(error)) {
			reply(m.CopyOffsets(now, id, offsets))
		})
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	for _, id := range slices.Sorted(maps.Keys(waits)) {
		if err := cmp.Or(waits[id](ctx)); errors.Is(err, group.ErrInUse) {
			copied.InUse = append(copied.InUse, id)
		} else if err != nil && failure == nil {
			failure = fmt.Errorf("the group %q cannot be stored here: %w", id, err)
		}
	}
	return copied, failure
}

func (c *groupCopier) endsOf(ctx context.Context, found commits) map[records.TopicPartition]int64 {
	partitions := map[records.TopicPartition]bool{}
	for _, offsets := range found {
		for _, o := range offsets {
			partitions[o.TopicPartition] = true
		}
	}
	return c.Ends(ctx, partitions)
}

// withinEnds lowers each offset to the end of its partition's copy, and leaves out those whose ends are not known.
// A consumer that came here with a higher one would be reset, or would skip the records that are written next.
func withinEnds(offsets []group.SourceOffset, ends map[records.TopicPartition]int64) (within []group.SourceOffset) {
	for _, o := range offsets {
		end, known := ends[o.TopicPartition]
		if o.Offset > end {
			o.Offset, o.LeaderEpoch = end, unknown
		}
		if known {
			within = append(within, o)
		}
	}
	return within
}

// learnTransactionalIDs lets a forced promotion name transactions once the source is gone. Kafka lists them since 3.0.
func (c *groupCopier) learnTransactionalIDs(ctx context.Context) {
	transactions, err := within(ctx, func(ctx context.Context) (kadm.ListedTransactions, error) {
		return c.source.admin.ListTransactions(ctx, nil, nil)
	})
	if err != nil {
		return
	}
	byProducer := map[int64]string{}
	for _, t := range transactions {
		byProducer[t.ProducerID] = t.TxnID
	}
	c.transactionalIDs.Store(&byProducer)
}

// A groupListing has the source's groups that the login may describe.
type groupListing struct{ groups, withMembers, shareGroups []string }

func (s *source) listGroups(ctx context.Context) (l groupListing, _ error) {
	all, err := within(ctx, func(ctx context.Context) (kadm.ListedGroups, error) { return s.admin.ListGroups(ctx) })
	for _, g := range all.Sorted() {
		if g.ProtocolType == "share" {
			l.shareGroups = append(l.shareGroups, g.Group)
			continue
		}
		l.groups = append(l.groups, g.Group)
		if !slices.Contains([]string{"", "Empty", "Dead"}, g.State) {
			l.withMembers = append(l.withMembers, g.Group)
		}
	}
	if err != nil {
		return l, s.unreachable(err)
	}
	return l, nil
}

// commitsOf returns groups' offsets for the partitions that follow the source, in order. It returns what it
// has also with an error. With stable, an offset that a transaction has pending is one.
func (s *source) commitsOf(ctx context.Context, image *metadata.Image, groups []string, stable bool) (found commits, failure error) {
	const groupsPerRequest = 500
	if stable {
		ctx = kadm.RequireStable(ctx)
	}
	found, topics := commits{}, map[string]*metadata.Topic{}
	for some := range slices.Chunk(groups, groupsPerRequest) {
		answers, _ := within(ctx, func(ctx context.Context) (kadm.FetchOffsetsResponses, error) {
			return s.admin.FetchManyOffsets(ctx, some...), nil
		})
		for id, answer := range answers {
			if answer.Err != nil && !errors.Is(answer.Err, kerr.GroupIDNotFound) {
				failure = fmt.Errorf("the offsets of the group %q cannot be read: %w", id, answer.Err)
			}
			for _, o := range answer.Fetched.Sorted() {
				topic := image.Topic(o.Topic)
				switch {
				case topic == nil || !topic.Copies() || !topic.Partitions.Has(o.Partition) || topic.Mirrored.Halted[o.Partition] != "":
				case errors.Is(o.Err, kerr.UnstableOffsetCommit):
					failure = fmt.Errorf("the group %q has offsets in a transaction that is open at the source", id)
				case o.Err != nil:
					failure = fmt.Errorf("an offset of the group %q cannot be read: %w", id, o.Err)
				case o.At >= 0:
					at := records.TopicPartition{Topic: o.Topic, Index: o.Partition}
					found[id], topics[o.Topic] = append(found[id], group.SourceOffset{TopicPartition: at, Offset: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata}), topic
				}
			}
		}
	}
	if len(topics) == 0 {
		return nil, failure
	}
	// Offsets name their topics, so they are those of the copies only if the cluster and the topics are still the same afterwards.
	after, err := s.describe(ctx, slices.Collect(maps.Keys(topics)))
	if err != nil {
		return nil, err
	}
	for id, offsets := range found {
		found[id] = slices.DeleteFunc(offsets, func(o group.SourceOffset) bool {
			_, err := after.original(topics[o.Topic])
			return err != nil
		})
	}
	return found, failure
}
