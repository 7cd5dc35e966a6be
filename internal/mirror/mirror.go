// Package mirror makes a cluster follow another, the source, over Kafka's client protocol. The mirror is
// part of the metadata, so every node knows of it, and each does the share that its roles give it:
//
//	the controller        topics, partitions, settings and ACLs  catalog.go
//	a partition's leader  its batches and its log start offset   router.go, fetcher.go, copy.go
//	a group coordinator   its groups' committed offsets          groups.go
//	any node              the commands of "kauri mirror"         commands.go, promote.go
//
// These things always hold:
//
//   - A copy is a prefix of what the source has committed, at the same offsets, but for compaction.
//   - Only the source's log start offset deletes from a copy. If the source has lost records that
//     the copy has, the partition halts, since the copy may be all that is left of them.
//   - A copied commit is never beyond the copy's high watermark.
//   - The source is only read, and its login leaves the metadata only for the source.
package mirror

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/settings"
)

// Config has the parts of a broker that its mirror works with.
type Config struct {
	*member.Member
	Replicas *replica.Manager
	Groups   *coordinator.Coordinator[*group.Machine]
	Cluster
}

// A Cluster does what takes the rules of the APIs.
type Cluster interface {
	// PlanMirrored returns the command that creates a topic, after the checks of CreateTopics.
	PlanMirrored(name string, partitions int32, own settings.Values) (metadata.CreateTopic, error)
	// EnsureOffsetsTopic creates __consumer_offsets, unless it exists.
	EnsureOffsetsTopic(context.Context) error
	// Ends returns the high watermarks of partitions that any broker leads, as far as it learns them.
	Ends(context.Context, map[records.TopicPartition]bool) map[records.TopicPartition]int64
}

// A Service is one node's part in its cluster's mirror. It does nothing while there is none.
type Service struct {
	Config
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	run atomic.Pointer[run] // nil unless the mirror follows
	// These outlive a run, since a promotion needs them most when the source is gone.
	progressOf       progressTable
	transactionalIDs atomic.Pointer[map[int64]string] // of the source, by producer id
}

// New returns a service that waits for [Service.Follow].
func New(config Config) *Service {
	s := &Service{Config: config}
	s.running, s.stop = context.WithCancel(context.Background())
	return s
}

// A run is a node's work for one [metadata.StartMirror].
type run struct {
	*Service
	index   uint64 // see [metadata.Mirror.Run]
	end     context.CancelFunc
	source  *source
	router  router
	catalog findingsBoard
	groups  groupCopier
}

// Follow takes each image once it has been applied. It does not block, and calls must not overlap.
func (s *Service) Follow(image *metadata.Image) {
	r := s.run.Load()
	if r != nil && (!image.Mirror.Follows() || image.Mirror.Run != r.index) {
		r.end()
		r = nil
	}
	switch {
	case r != nil:
		r.router.wake()
	case image.Mirror.Follows() && s.running.Err() == nil:
		r = s.begin(image.Mirror)
	case image.Mirror == nil:
		s.progressOf.keepOnly(image)
	}
	s.run.Store(r)
}

func (s *Service) begin(mirror *metadata.Mirror) *run {
	source, err := s.dial(mirror.Source)
	if err != nil { // the command that stored the source has dialled it too, so this takes a change of release
		s.Logger.Error("cannot follow the mirror's source; run 'kauri mirror start' again", "error", err)
		return nil
	}
	ctx, end := context.WithCancel(s.running)
	r := &run{Service: s, index: mirror.Run, end: end, source: source}
	r.router = router{run: r, awake: make(chan struct{}, 1), fetchers: map[int32]*fetcher{}}
	r.groups.run = r
	s.background.Go(func() { r.router.keepRouting(ctx) })
	s.background.Go(func() { repeat(ctx, catalogInterval, r.keepCatalog) })
	s.background.Go(func() { repeat(ctx, groupsInterval, r.groups.refresh) })
	s.background.Go(func() {
		<-ctx.Done()
		source.client.Close()
	})
	return r
}

// repeat runs a pass over the source again and again. Long passes get longer pauses, so that a source
// with very many topics or groups spends a tenth of the time on them at most.
func repeat(ctx context.Context, interval time.Duration, pass func(context.Context)) {
	const longestPause = 30 * time.Second
	for {
		began := time.Now()
		pass(ctx)
		if !retry.Sleep(ctx, min(max(interval, 9*time.Since(began)), longestPause)) {
			return
		}
	}
}

// Close ends the node's work for the mirror. [Service.Follow] must not be running.
func (s *Service) Close() {
	s.stop()
	s.background.Wait()
}
