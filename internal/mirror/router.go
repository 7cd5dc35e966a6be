package mirror

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
)

// The router looks again at once when a partition has moved on either side, but no more often than the shorter pause.
const shortestRoutingPause, longestRoutingPause = 100 * time.Millisecond, 2 * time.Second

// A router gives each mirrored partition that this broker leads to the fetcher for its leader at the source.
type router struct {
	*run
	awake    chan struct{}
	findings findingsBoard

	// Only the router's goroutine uses the rest.
	layout   layout
	fetchers map[int32]*fetcher // by the source's broker
}

// A route is all that a fetcher needs to copy a partition. It starts anew when any of that changes.
type route struct {
	ledPartition
	sourceID    metadata.ID // zero if the source has no topic ids
	sourceEpoch int32       // the leader epoch there, or -1
}

// A ledPartition is a mirrored partition that this broker leads.
type ledPartition struct {
	records.TopicPartition
	ref      metadata.Ref
	epoch    int32
	replica  *replica.Replica
	progress *progress
}

// led yields such partitions, each with its topic.
func (s *Service) led(image *metadata.Image) iter.Seq2[*metadata.Topic, ledPartition] {
	return func(yield func(*metadata.Topic, ledPartition) bool) {
		for _, topic := range image.MirroredTopics() {
			for index, role := range topic.Partitions.All() {
				ref, hosted := metadata.Ref{Topic: topic.ID, Index: index}, s.Replicas.Replica(topic.ID, index)
				if role.Leader != s.Self.ID || hosted == nil {
					continue
				}
				if !yield(topic, ledPartition{records.TopicPartition{Topic: topic.Name, Index: index}, ref, role.LeaderEpoch, hosted, s.progressOf.partition(ref)}) {
					return
				}
			}
		}
	}
}

func (r *router) wake() {
	select {
	case r.awake <- struct{}{}:
	default:
	}
}

func (r *router) keepRouting(ctx context.Context) {
	for {
		began, image := time.Now(), r.Image()
		r.progressOf.keepOnly(image)
		r.refreshLayout(ctx, image)
		r.assign(ctx, r.routes(image))
		r.noteTombstones(ctx, image)
		if !retry.Sleep(ctx, min(max(shortestRoutingPause, 3*time.Since(began)), longestRoutingPause)) {
			return
		}
		select {
		case <-r.awake:
		case <-time.After(longestRoutingPause):
		case <-ctx.Done():
			return
		}
	}
}

// refreshLayout keeps the last layout while the source does not answer, since its fetches may still get through.
func (r *router) refreshLayout(ctx context.Context, image *metadata.Image) {
	var names []string
	for topic := range r.led(image) {
		if len(names) == 0 || names[len(names)-1] != topic.Name {
			names = append(names, topic.Name)
		}
	}
	fresh, err := r.layout, error(nil)
	if names != nil {
		fresh, err = r.source.describe(ctx, names)
	}
	if err == nil || errors.Is(err, errOtherCluster) {
		r.layout = fresh
	}
	if ctx.Err() == nil {
		r.findings.post(r.Logger, Findings{}, err)
	}
}

var errNoSourceLeader = errors.New("it has no leader at the source")

func (r *router) routes(image *metadata.Image) map[int32][]route {
	byBroker := map[int32][]route{}
	for topic, p := range r.led(image) {
		if r.layout.topics[topic.Name] == nil || topic.Mirrored.Halted[p.Index] != "" {
			continue
		}
		original, err := r.layout.original(topic)
		var role *kmsg.MetadataResponseTopicPartition
		if err == nil {
			role = partitionOf(original, p.Index)
		}
		switch {
		case err != nil:
			p.progress.fail(err)
		case role == nil || role.Leader < 0:
			p.progress.fail(errNoSourceLeader)
		case role.LeaderEpoch < p.epoch: // otherwise the controller is about to raise ours
			byBroker[role.Leader] = append(byBroker[role.Leader], route{p, original.TopicID, role.LeaderEpoch})
		}
	}
	return byBroker
}

// partitionOf returns a partition of a topic in a [layout], or nil.
func partitionOf(topic *kmsg.MetadataResponseTopic, index int32) *kmsg.MetadataResponseTopicPartition {
	if int(index) < len(topic.Partitions) && topic.Partitions[index].Partition == index {
		return &topic.Partitions[index]
	}
	return nil
}

func (r *router) assign(ctx context.Context, byBroker map[int32][]route) {
	for broker, f := range r.fetchers {
		if byBroker[broker] == nil {
			f.stop()
			delete(r.fetchers, broker)
		}
	}
	for broker, routes := range byBroker {
		if f := r.fetchers[broker]; f == nil {
			r.fetchers[broker] = r.startFetcher(ctx, broker, routes)
		} else if !slices.Equal(routes, *f.routes.Load()) {
			f.routes.Store(&routes)
		}
	}
}

// noteTombstones stores [progress.tombstonesSince] for the next leader, once it has moved by a tenth of delete.retention.ms.
func (r *router) noteTombstones(ctx context.Context, image *metadata.Image) {
	note := metadata.NoteTombstones{Since: map[metadata.ID]map[int32]int64{}}
	for topic, p := range r.led(image) {
		age, compacted := p.replica.TombstoneAge()
		since := p.progress.tombstonesSince(topic, p.Index)
		if !compacted || since.Sub(time.UnixMilli(storedTombstonesSince(topic, p.Index))) < max(age/10, time.Second) {
			continue
		}
		if note.Since[topic.ID] == nil {
			note.Since[topic.ID] = map[int32]int64{}
		}
		note.Since[topic.ID][p.Index] = since.UnixMilli()
	}
	if len(note.Since) > 0 {
		_, _ = r.Propose(ctx, note) // the next round tries again
	}
}
