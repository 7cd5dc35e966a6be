package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

var topicID = metadata.ID{1}

// A cluster has three brokers and one partition, which broker 0 leads at first.
// It has no network and no raft: the test carries each fetch and each command,
// and decides when each broker learns of the metadata.
type cluster struct {
	t      failer
	image  *metadata.Image
	broker settings.Broker
	nodes  [3]*node
}

type node struct {
	*cluster
	id      int32
	disk    *vfs.Memory
	data    *datadir.Dir
	manager *Manager // nil while it is down
	known   *metadata.Image
	// outOfTouch says that the node cannot tell whether known is the latest metadata.
	outOfTouch bool
}

func newClusterWithoutTopic(t failer) *cluster {
	c := &cluster{t: t, image: metadata.NewImage()}
	c.broker, _, _ = settings.ResolveBroker(nil)
	for id := range c.nodes {
		c.nodes[id] = &node{cluster: c, id: int32(id), disk: vfs.NewMemory()}
		c.nodes[id].start()
	}
	return c
}

func theTopic(values settings.Values) metadata.CreateTopic {
	return metadata.CreateTopic{Name: "t", ID: topicID, Settings: values, Placement: metadata.Placement{Assignment: [][]int32{{0, 1, 2}}, MinISR: 2, Limit: 1}}
}

func newCluster(t failer, topicSettings ...string) *cluster {
	c, values := newClusterWithoutTopic(t), settings.Values{}
	for _, setting := range topicSettings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	c.commit(theTopic(values))
	c.spread()
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *cluster) want(what string, got, want any) {
	c.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.t.Fatalf("%s: got %v, want %v\n%+v", what, got, want, c.role())
	}
}

func (c *cluster) wantError(what string, got, want error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (c *cluster) close() {
	for _, n := range c.nodes {
		n.stop()
	}
}

// commit passes over a refusal, as from a broker that has since restarted.
func (c *cluster) commit(commands ...metadata.Command) {
	for _, command := range commands {
		c.image, _ = c.image.Apply(c.image.Index+1, command)
	}
}

func (c *cluster) role() *metadata.Partition {
	return c.image.Partition(metadata.Ref{Topic: topicID})
}

func (c *cluster) up() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes[:]), func(n *node) bool { return n.manager == nil })
}

// spread lets every broker learn the metadata.
func (c *cluster) spread() {
	for _, n := range c.up() {
		n.learn()
	}
}

// converge carries fetches, requests and metadata until nothing is left to carry.
func (c *cluster) converge() {
	for range 12 {
		for _, n := range c.up() {
			n.learn()
			n.fetch()
			c.commit(n.requests(0)...)
			n.unfence()
		}
	}
}

func (n *node) self() metadata.Incarnation {
	return metadata.Incarnation{ID: n.id, Epoch: n.image.Brokers[n.id].Epoch}
}

type soundDisk struct{}

func (soundDisk) CheckRoom() error                { return nil }
func (soundDisk) InDoubt() bool                   { return false }
func (soundDisk) AwaitSound(context.Context) bool { return true }

func (n *node) start() {
	var err error
	n.data, err = datadir.Open("/data", n.id, partition.SetOptions{FS: n.disk})
	n.must(err)
	n.commit(metadata.RegisterBroker{
		Broker: metadata.Broker{ID: n.id, Directory: n.data.Node().Directory}, ClusterID: metadata.ID{9},
		MayHaveLost: n.data.Node().Unsynced, LastEpoch: n.data.Node().Epoch,
	})
	n.must(n.data.Update(func(node *datadir.Node) {
		node.WentBack = node.HasGoneBack(n.image.Brokers[n.id])
		node.Unsynced, node.Epoch = false, n.self().Epoch
	}))
	n.manager = NewManager(Config{
		Data: n.data, Disk: soundDisk{}, Logger: slog.New(slog.DiscardHandler), Self: n.self(), Broker: &n.broker,
		MayDelete: func() bool { return true }, IsCurrent: func() bool { return !n.outOfTouch },
		TopicSettings: func(_ *metadata.Image, t *metadata.Topic) (settings.Topic, error) {
			return settings.ResolveTopic(t.Settings, nil)
		},
		Dial: func(ctx context.Context, _ metadata.Broker) (*wire.Client, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
	})
	n.learn()
	n.commit(n.requests(0)...)
	n.unfence()
}

func (n *node) unfence() {
	if !n.image.Serves(n.id) {
		n.commit(metadata.Unfence{Incarnation: n.self()})
	}
}

func (n *node) stop() {
	if n.manager != nil {
		_ = n.manager.Close() // it may be damaged
		n.must(n.data.Close())
		n.manager = nil
	}
}

// crash leaves only what was synced. Nobody else knows yet.
func (n *node) crash(seed uint64) {
	n.disk = n.disk.Crash(seed)
	n.stop()
}

func (n *node) fence() {
	n.commit(metadata.Fence{Incarnation: n.self()})
}

// die is a crash that everyone has learnt of.
func (n *node) die() {
	n.crash(0)
	n.fence()
	n.spread()
}

func (n *node) learn() {
	n.known = n.image
	n.manager.Apply(n.image)
	n.manager.queue.awaitAll()
}

func (n *node) requests(later time.Duration) []metadata.Command {
	defer n.manager.queue.awaitAll()
	return n.manager.Requests(n.known, time.Now().Add(later), true)
}

func (n *node) replica() *Replica { return n.manager.Replica(topicID, 0) }

func (n *node) highWatermark() int64 {
	r := n.replica()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isr.HighWatermark
}

func (n *node) marks() Marks {
	r := n.replica()
	r.mu.Lock()
	defer r.mu.Unlock()
	marks, err := r.marks(AnyEpoch)
	n.must(err)
	return marks
}

// tryAppend returns once the leader has stored the batch.
func (n *node) tryAppend(batch record.Batch, all bool) (Pending, error) {
	p, err := n.replica().Append(Append{Batch: batch, Own: batch.Control(), AllReplicas: all, LeaderEpoch: AnyEpoch})
	if stored := p; err == nil {
		stored.allReplicas = false
		err = stored.Wait(context.Background())
	}
	return p, err
}

func batchOf(from *record.Producer, records ...record.Record) record.Batch {
	batch, err := record.Encode(0, record.Options{Producer: from}, records...)
	if err != nil {
		panic(err)
	}
	return batch
}

// write appends KEY=VALUE, or a tombstone for a bare key.
func (n *node) write(text string) Pending {
	n.t.Helper()
	r := record.Record{Key: []byte(text)}
	if key, value, ok := strings.Cut(text, "="); ok {
		r = record.Record{Key: []byte(key), Value: []byte(value)}
	}
	p, err := n.tryAppend(batchOf(nil, r), len(n.known.Partition(n.replica().ref).ISR) > 1)
	n.must(err)
	return p
}

func acknowledged(p Pending) bool {
	moved, _, err := p.poll()
	return moved == nil && err == nil
}

// fetch is one round trip to whoever n takes for the leader, for one batch.
func (n *node) fetch() {
	if n.replica() == nil {
		return
	}
	leaderID := n.known.Partition(n.replica().ref).Leader
	var watch Watch
	watch.OnChange = func() {}
	defer watch.Stop()
	at, ok := n.replica().follower.position(leaderID, &watch)
	if !ok || leaderID == metadata.NoLeader || leaderID == n.id || n.nodes[leaderID].manager == nil || n.nodes[leaderID].replica() == nil {
		return
	}
	got, err := n.nodes[leaderID].replica().Fetch(Fetch{
		Offset: at.end, Oversize: true, LeaderEpoch: at.leaderEpoch, LastEpoch: at.lastEpoch,
		Follower: &Follower{Incarnation: n.manager.config.Self, Start: at.start},
	})
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.ErrorCode, answer.HighWatermark, answer.LastStableOffset, answer.LogStartOffset = kerrors.Code(err), got.HighWatermark, got.LastStable, got.Start
	if got.Diverging != nil {
		answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = got.Diverging.Epoch, got.Diverging.End
	}
	if got.Records != nil {
		answer.RecordBatches = make([]byte, got.Records.Len())
		_, readErr := got.Records.ReadAt(answer.RecordBatches, 0)
		n.must(errors.Join(readErr, got.Records.Close()))
	}
	copied, err := n.replica().follower.take(at, &answer)
	if err == nil {
		err = copied.finish(context.Background())
	}
	if err != nil && !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, errMovedOn) && !kerr.IsRetriable(err) && !errors.Is(err, kerr.FencedLeaderEpoch) {
		n.must(err)
	}
}

// log lists the keys below an offset, with their offsets and values.
func (n *node) log(below int64) (entries []string) {
	n.t.Helper()
	n.must(n.replica().use(func(log *openLog) error {
		for r, err := range log.Scan(partition.Oldest) {
			if err != nil || r.Offset >= below {
				return err
			}
			entries = append(entries, strings.TrimSuffix(fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value), "="))
		}
		return nil
	}))
	return entries
}

const everything = 1 << 60

func (c *cluster) wantEverywhere(entries ...string) {
	c.t.Helper()
	c.converge()
	for _, n := range c.up() {
		c.want(fmt.Sprint("the log of ", n.id), n.log(everything), entries)
	}
}
