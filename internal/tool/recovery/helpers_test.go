package recovery_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/vfs"
)

const (
	dataDir   = "/data"
	oldVoters = "1@127.0.0.1:9093,2@127.0.0.2:9093,3@127.0.0.3:9093"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantErrorSaying(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}

// A world is real brokers and clients, on disks and a network in memory and in simulated time.
type world struct {
	*testing.T
	network  *network.Memory
	nodes    map[int]*node
	settings map[string]string
}

type node struct {
	disk   *vfs.Memory
	broker *broker.Broker // nil while it is stopped
	said   logBuffer
	// The flags of its next start.
	controllers, join string
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

// withThreeVoters runs a story that begins with a running cluster.
func withThreeVoters(t *testing.T, story func(w *world)) {
	slow.Test(t)
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, network: new(network.Memory), nodes: map[int]*node{}, settings: map[string]string{
			"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "journal.bytes": "16777216",
		}}
		defer func() { w.stop(slices.Collect(maps.Keys(w.nodes))...) }()
		w.wipe(1, 2, 3)
		w.start(1, 2, 3)
		story(w)
	})
}

// wipe gives stopped nodes an empty disk, and the flags of the first three.
func (w *world) wipe(ids ...int) {
	for _, id := range ids {
		w.nodes[id] = &node{disk: vfs.NewMemory(), controllers: oldVoters}
	}
}

func peerAddress(id int) string { return fmt.Sprintf("127.0.0.%d:9093", id) }

// joinEmpty starts a new node as the documents say.
func (w *world) joinEmpty(id, through int) {
	w.Helper()
	w.nodes[id] = &node{disk: vfs.NewMemory(), controllers: fmt.Sprintf("%d@%s", id, peerAddress(id)), join: peerAddress(through)}
	w.start(id)
}

func (w *world) tryStart(ids ...int) []error {
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	errs := make([]error, len(ids))
	var starting sync.WaitGroup
	for i, id := range ids {
		n := w.nodes[id]
		starting.Go(func() {
			n.broker, errs[i] = broker.StartContext(ctx, broker.Config{
				DataDir: dataDir, FS: n.disk, Network: w.network, NodeID: id, Controllers: n.controllers, Join: n.join,
				Listen: fmt.Sprintf("127.0.0.%d:9092", id), Settings: maps.Clone(w.settings), Logger: slog.New(slog.NewTextHandler(&n.said, nil)),
			})
		})
	}
	starting.Wait()
	return errs
}

func (w *world) start(ids ...int) {
	w.Helper()
	must(w, errors.Join(w.tryStart(ids...)...))
}

func (w *world) stop(ids ...int) {
	for _, id := range ids {
		if n := w.nodes[id]; n.broker != nil {
			_ = n.broker.Close()
			n.broker = nil
		}
	}
}

// cutPower stops nodes at one instant, and leaves their disks with only what was synced.
func (w *world) cutPower(ids ...int) {
	synctest.Wait()
	for _, id := range ids {
		w.nodes[id].disk = w.nodes[id].disk.Crash(0)
	}
	w.stop(ids...)
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("it never came about that %s", what)
		}
	}
}

// planFor finds no other node up, as if the survivor were cut off from them.
func planFor(disk vfs.FS) (*recovery.Plan, error) {
	return recovery.NewPlan(recovery.Config{DataDir: dataDir, FS: disk, Network: new(network.Memory)})
}

func recoverDisk(disk vfs.FS) (recovery.Report, error) {
	plan, err := planFor(disk)
	if err != nil {
		return recovery.Report{}, err
	}
	defer plan.Close()
	return plan.Report, plan.Apply()
}

func (w *world) recover(id int) recovery.Report {
	w.Helper()
	report, err := recoverDisk(w.nodes[id].disk)
	must(w, err)
	return report
}

func risksIn(report recovery.Report) map[string]recovery.Risk {
	risks := map[string]recovery.Risk{}
	for _, p := range report.AtRisk {
		risks[fmt.Sprintf("%s-%d", p.Topic, p.Partition)] = p.Risk
	}
	return risks
}

// A client talks to the cluster of one node.
type client struct {
	*kadm.Client
	kgo *kgo.Client
	w   *world
	ctx context.Context
}

func (w *world) client(id int, options ...kgo.Opt) client {
	w.Helper()
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(fmt.Sprintf("127.0.0.%d:9092", id)), kgo.Dialer(w.dial),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond), kgo.DisableClientMetrics())...)
	must(w, err)
	ctx, cancel := context.WithTimeout(w.Context(), time.Hour)
	w.Cleanup(func() {
		cancel()
		c.Close()
	})
	return client{kadm.NewClient(c), c, w, ctx}
}

// dial fails as a socket does, which is how the client knows to try another broker.
func (w *world) dial(ctx context.Context, kind, address string) (net.Conn, error) {
	conn, err := w.network.DialContext(ctx, kind, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: err}
	}
	return conn, nil
}

// create makes a topic with one partition. Its settings are written as "name=value".
func (c client) create(topic string, replicas []int32, settings ...string) {
	c.w.Helper()
	asked := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}
	asked.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	response, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{asked}, TimeoutMillis: 10_000}).RequestWith(c.ctx, c.kgo)
	must(c.w, err)
	must(c.w, kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

func (c client) produce(topic string, values ...string) *kgo.Record {
	c.w.Helper()
	var last *kgo.Record
	for _, value := range values {
		last = &kgo.Record{Topic: topic, Value: []byte(value)}
		must(c.w, c.kgo.ProduceSync(c.ctx, last).FirstErr())
	}
	return last
}

// committed returns the values in a topic's first partition, as read_committed sees them through a node.
func (w *world) committed(id int, topic string) string {
	w.Helper()
	c := w.client(id, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	defer c.Close()
	ctx, cancel := context.WithTimeout(c.ctx, 5*time.Second)
	defer cancel()
	var values []string
	for ctx.Err() == nil {
		for r := range c.kgo.PollFetches(ctx).RecordsAll() {
			values = append(values, string(r.Value))
		}
	}
	return strings.Join(values, " ")
}

func (c client) metadata() kadm.Metadata {
	c.w.Helper()
	time.Sleep(100 * time.Millisecond) // for the client's cache to age
	described, err := c.Metadata(c.ctx)
	must(c.w, err)
	return described
}

func (c client) reassign(topic string, replicas ...int32) {
	c.w.Helper()
	moves := kadm.AlterPartitionAssignmentsReq{}
	moves.Assign(topic, 0, replicas)
	moved, err := c.AlterPartitionAssignments(c.ctx, moves)
	must(c.w, errors.Join(err, moved.Error()))
	c.w.eventually(topic+" has moved", func() bool {
		p := c.metadata().Topics[topic].Partitions[0]
		return slices.Equal(p.Replicas, replicas) && len(p.ISR) == len(replicas)
	})
}

func (c client) promote(id int32) {
	c.w.Helper()
	response, err := (&kmsg.AddRaftVoterRequest{VoterID: id}).RequestWith(c.ctx, c.kgo)
	must(c.w, err)
	must(c.w, kerr.ErrorForCode(response.ErrorCode))
}

// filesUnder returns the contents of every file, by its path.
func filesUnder(t testing.TB, disk vfs.FS, dir string) map[string]string {
	files := map[string]string{}
	names, err := disk.List(dir)
	must(t, err)
	for _, name := range names {
		info, err := disk.Stat(path.Join(dir, name))
		must(t, err)
		if info.IsDir {
			maps.Copy(files, filesUnder(t, disk, path.Join(dir, name)))
			continue
		}
		data, err := manifest.Dir{FS: disk, Path: dir}.Read(name, info.Size)
		must(t, err)
		files[path.Join(dir, name)] = string(data)
	}
	return files
}

// copyDirectory puts a directory of one disk in place of the same on another.
func copyDirectory(t testing.TB, from, to vfs.FS, name string) {
	dir := manifest.Dir{FS: to, Path: path.Join(dataDir, name)}
	must(t, errors.Join(manifest.Dir{FS: to, Path: dataDir}.RemoveTree(name), dir.Make()))
	for file, data := range filesUnder(t, from, dir.Path) {
		must(t, dir.Replace(path.Base(file), []byte(data)))
	}
}

// flipBit damages the one file in a directory whose name has an ending.
func flipBit(t testing.TB, disk vfs.FS, name, ending string, position int) {
	dir := manifest.Dir{FS: disk, Path: path.Join(dataDir, name)}
	for file, text := range filesUnder(t, disk, dir.Path) {
		if data := []byte(text); strings.HasSuffix(file, ending) {
			data[position] ^= 1
			must(t, dir.Replace(path.Base(file), data))
			return
		}
	}
	t.Fatalf("%s has no %s", name, ending)
}

func incompressible(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	return string(data)
}
