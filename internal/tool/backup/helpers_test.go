package backup_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/vfs"
)

const patience = time.Minute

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

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// A site is one disk, with data directories and backups that are known by their names.
type site struct {
	testing.TB
	fs       vfs.FS
	root     string
	network  network.Network
	listen   string
	settings map[string]string
}

func onDisk(t testing.TB) *site {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return &site{TB: t, fs: vfs.OS(), root: root, network: network.OS(), listen: "127.0.0.1:0", settings: map[string]string{
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "journal.bytes": "1048576",
		"group.initial.rebalance.delay.ms": "0", "log.cleaner.backoff.ms": "20", "log.retention.check.interval.ms": "20",
	}}
}

func inMemory(t testing.TB) (*site, *vfs.Memory) {
	disk := vfs.NewMemory()
	s := onDisk(t).on(disk)
	s.root = "/"
	return s, disk
}

// on returns the site with another disk, such as what a crash has left.
func (s *site) on(disk vfs.FS) *site {
	other := *s
	other.fs = disk
	return &other
}

func (s *site) dir(names ...string) manifest.Dir {
	return manifest.Dir{FS: s.fs, Path: filepath.Join(s.root, filepath.Join(names...))}
}

func (s *site) tryBackUp(data, to string) (*backup.Report, error) {
	return backup.Take(s.Context(), backup.Config{DataDir: s.dir(data).Path, To: s.dir(to).Path, FS: s.fs})
}

func (s *site) backUp(data, to string) *backup.Report {
	s.Helper()
	report, err := s.tryBackUp(data, to)
	must(s, err)
	return report
}

func (s *site) restoreConfig(data string, backups ...string) backup.RestoreConfig {
	config := backup.RestoreConfig{DataDir: s.dir(data).Path, FS: s.fs}
	for _, name := range backups {
		config.Backups = append(config.Backups, s.dir(name).Path)
	}
	return config
}

func (s *site) tryRestore(data string, backups ...string) (*backup.RestoreReport, error) {
	return backup.Restore(s.Context(), s.restoreConfig(data, backups...))
}

// restore starts a node from backups, in place of the last that it made.
func (s *site) restore(backups ...string) (*node, *backup.RestoreReport) {
	s.Helper()
	must(s, s.dir().RemoveTree("restored"))
	report, err := s.tryRestore("restored", backups...)
	must(s, err)
	return s.start("restored"), report
}

// files returns the contents of every file under a directory, by its path.
func (s *site) files(names ...string) map[string]string {
	s.Helper()
	dir, files := s.dir(names...), map[string]string{}
	listed, err := s.fs.List(dir.Path)
	must(s, err)
	for _, name := range listed {
		info, err := s.fs.Stat(dir.File(name))
		must(s, err)
		if info.IsDir {
			maps.Copy(files, s.files(filepath.Join(names...), name))
			continue
		}
		data, err := dir.Read(name, info.Size)
		must(s, err)
		files[dir.File(name)] = string(data)
	}
	return files
}

func (s *site) list(name string) []string {
	s.Helper()
	names, err := s.fs.List(s.dir(name).Path)
	must(s, err)
	return names
}

// flipBit damages a file's byte at a position, which counts from the end if it is negative.
func (s *site) flipBit(dir, name string, position int) {
	s.Helper()
	data, err := s.dir(dir).Read(name, 1<<20)
	must(s, err)
	data[(position+len(data))%len(data)] ^= 1
	must(s, s.dir(dir).Write(name, data))
}

// A node is a running broker, with a client.
type node struct {
	*kadm.Client
	site    *site
	broker  *broker.Broker // nil if the test's cluster has it
	address string
	client  *kgo.Client
	ctx     context.Context
}

func (s *site) config(data string) broker.Config {
	return broker.Config{
		DataDir: s.dir(data).Path, FS: s.fs, Network: s.network, Listen: s.listen,
		Settings: maps.Clone(s.settings), Logger: slog.New(slog.DiscardHandler),
	}
}

func (s *site) start(data string) *node {
	s.Helper()
	b, err := broker.Start(s.config(data))
	must(s, err)
	return s.attach(b)
}

func (s *site) attach(b *broker.Broker) *node {
	s.Cleanup(func() { _ = b.Close() })
	n := s.reach(b.Addr())
	n.broker = b
	return n
}

func (s *site) reach(address string) *node {
	n := &node{site: s, address: address, ctx: s.Context()}
	n.client = n.connect()
	n.Client = kadm.NewClient(n.client)
	return n
}

func (n *node) stop() {
	n.client.Close()
	must(n.site, n.broker.Close())
}

func (n *node) connect(options ...kgo.Opt) *kgo.Client {
	n.site.Helper()
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(n.address), kgo.Dialer(n.site.network.DialContext), kgo.DisableClientMetrics(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0),
		kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }), kgo.ConcurrentTransactionsBackoff(time.Millisecond))...)
	must(n.site, err)
	n.site.Cleanup(c.Close)
	return c
}

// create makes a topic. Its settings are written as "name=value".
func (n *node) create(topic string, partitions int32, settings ...string) {
	n.site.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := n.CreateTopic(n.ctx, partitions, -1, configs, topic)
	must(n.site, err)
}

func (n *node) alter(topic string, settings ...string) {
	n.site.Helper()
	var changes []kadm.AlterConfig
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	answers, err := n.AlterTopicConfigs(n.ctx, changes, topic)
	must(n.site, err)
	must(n.site, answers[0].Err)
}

func (n *node) delete(topic string) {
	n.site.Helper()
	_, err := n.DeleteTopic(n.ctx, topic)
	must(n.site, err)
	n.client.PurgeTopicsFromClient(topic)
}

func keyed(topic string, index int32, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: index, Key: []byte(key), Value: []byte(value)}
}

// produce appends to a topic's first partition, with one key.
func (n *node) produce(topic string, values ...string) {
	n.site.Helper()
	for _, value := range values {
		must(n.site, n.client.ProduceSync(n.ctx, keyed(topic, 0, "k", value)).FirstErr())
	}
}

func offsetOf(topic string, offset int64) kadm.Offsets {
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, 0, offset, -1)
	return offsets
}

func (n *node) commit(group, topic string, offset int64) {
	n.site.Helper()
	must(n.site, n.CommitAllOffsets(n.ctx, group, offsetOf(topic, offset)))
}

// committed returns a group's commit for a topic's first partition, whose offset is -1 if there is none.
func (n *node) committed(group, topic string) kadm.Offset {
	n.site.Helper()
	fetched, err := n.FetchOffsets(kadm.RequireStable(n.ctx), group)
	must(n.site, errors.Join(err, fetched.Error()))
	if found, ok := fetched.Lookup(topic, 0); ok {
		return found.Offset
	}
	return kadm.Offset{At: -1}
}

func (n *node) isStable(topic string) bool {
	ends, endErr := n.ListEndOffsets(n.ctx, topic)
	stable, stableErr := n.ListCommittedOffsets(n.ctx, topic)
	must(n.site, errors.Join(endErr, stableErr, ends.Error(), stable.Error()))
	return maps.EqualFunc(ends[topic], stable[topic], func(a, b kadm.ListedOffset) bool { return a.Offset == b.Offset })
}

// read returns a topic's records by partition, as read_committed shows them. It fails if a transaction is open.
func (n *node) read(topic string) map[int32][]*kgo.Record {
	n.site.Helper()
	starts, startErr := n.ListStartOffsets(n.ctx, topic)
	ends, endErr := n.ListEndOffsets(n.ctx, topic)
	must(n.site, errors.Join(startErr, endErr, starts.Error(), ends.Error()))
	same(n.site, "whether every transaction in "+topic+" has ended", n.isStable(topic), true)
	unread := map[int32]int64{}
	for index, end := range ends[topic] {
		if end.Offset > starts[topic][index].Offset {
			unread[index] = end.Offset
		}
	}
	c := n.connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(10*time.Millisecond))
	defer c.Close()
	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	found := map[int32][]*kgo.Record{}
	for len(unread) > 0 {
		fetches := c.PollFetches(ctx)
		must(n.site, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				found[r.Partition] = append(found[r.Partition], r)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return found
}

// values returns those of a topic's first partition.
func (n *node) values(topic string) string {
	n.site.Helper()
	var values []string
	for _, r := range n.read(topic)[0] {
		values = append(values, string(r.Value))
	}
	return strings.Join(values, " ")
}

// A transactor is a transactional producer, which also commits offsets for the group of its own name.
type transactor struct {
	*kgo.Client
	id  string
	ctx context.Context
}

// transactor returns one that keeps its producer epoch from one transaction to the next, unless it is modern.
func (n *node) transactor(id string, modern bool) transactor {
	options := []kgo.Opt{kgo.TransactionalID(id)}
	if !modern {
		options = append(options, kgo.MaxVersions(kversion.V3_6_0()))
	}
	return transactor{n.connect(options...), id, n.ctx}
}

// begin opens a transaction that writes records, and commits offset 0 of the first one's topic with their value as its metadata.
func (p transactor) begin(records ...*kgo.Record) error {
	topic, value := records[0].Topic, string(records[0].Value)
	if err := p.BeginTransaction(); err != nil {
		return err
	}
	if err := p.ProduceSync(p.ctx, records...).FirstErr(); err != nil {
		return err
	}
	producer, epoch, err := p.ProducerID(p.ctx)
	if err != nil {
		return err
	}
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: producer, ProducerEpoch: epoch, Group: p.id}).RequestWith(p.ctx, p)
	if err != nil || added.ErrorCode != 0 {
		return cmp.Or(err, kerr.ErrorForCode(added.ErrorCode))
	}
	request := kmsg.TxnOffsetCommitRequest{TransactionalID: p.id, Group: p.id, ProducerID: producer, ProducerEpoch: epoch, Generation: -1}
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{LeaderEpoch: -1, Metadata: &value}}}}
	committed, err := request.RequestWith(p.ctx, p)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
}

func (p transactor) end(commit bool) error {
	return p.EndTransaction(p.ctx, kgo.TransactionEndTry(commit))
}
