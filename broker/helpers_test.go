package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantCode(t testing.TB, what string, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantErrorSaying(t testing.TB, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want an error that says %q", what, err, text)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), wiretest.Patience)
	t.Cleanup(cancel)
	return ctx
}

// franz returns a real client.
func franz(t testing.TB, address string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	// A broker may stop while it is greeted.
	base := []kgo.Opt{kgo.AlwaysRetryEOF(), kgo.SeedBrokers(address), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerLinger(0)}
	c, err := kgo.NewClient(append(base, opts...)...)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func poll(t testing.TB, c *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := patient(t); len(records) < count; {
		fetches := c.PollRecords(ctx, count-len(records))
		must(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// logBuffer collects what a broker logs.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) want(t testing.TB, text string) {
	t.Helper()
	if !strings.Contains(l.String(), text) {
		t.Fatalf("the log lacks %q:\n%s", text, l)
	}
}

func settingsOf(pairs ...string) map[string]string {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

// tryStart starts a broker and stops it again. It returns why it did not start.
func tryStart(t *testing.T, config broker.Config) error {
	t.Helper()
	b, err := broker.StartContext(patient(t), config)
	if err == nil {
		must(t, b.Close())
	}
	return err
}

// startAndDial starts a broker that runs until the test ends, and connects to it.
func startAndDial(t testing.TB, config broker.Config) client {
	t.Helper()
	b, err := broker.StartContext(patient(t), config)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return dial(t, b.Addr())
}

// copyFixture returns a copy of a data directory under testdata.
func copyFixture(t testing.TB, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/"+name)))
	return dir
}

// A rig is a broker that syncs, on a disk that can lose power, with one connection.
type rig struct {
	client
	disk     *vfs.Memory
	settings map[string]string
	broker   *broker.Broker
	log      logBuffer
}

func startRig(t testing.TB, settings ...string) *rig {
	t.Helper()
	r := &rig{client: client{t: t}, disk: vfs.NewMemory(), settings: settingsOf(settings...)}
	r.start()
	t.Cleanup(func() { _ = r.broker.Close() })
	return r
}

// startRigWithTopic starts a rig that has the topic t, with one partition.
func startRigWithTopic(t testing.TB, settings ...string) *rig {
	t.Helper()
	r := startRig(t, settings...)
	r.create("t", 1)
	return r
}

func (r *rig) config() broker.Config {
	return broker.Config{DataDir: "/data", Listen: "127.0.0.1:0", FS: r.disk, Settings: r.settings, Logger: slog.New(slog.NewTextHandler(&r.log, nil))}
}

func (r *rig) start() {
	r.t.Helper()
	b, err := broker.Start(r.config())
	must(r.t, err)
	r.broker, r.client = b, dial(r.t, b.Addr())
}

func (r *rig) restart() {
	r.t.Helper()
	must(r.t, r.broker.Close())
	r.start()
}

// cutPower restarts the broker with nothing but what was synced.
func (r *rig) cutPower() {
	r.t.Helper()
	r.disk = r.disk.Crash(0)
	_ = r.broker.Close()
	r.start()
}

// A client sends single requests.
type client struct {
	*wiretest.Client
	t testing.TB
}

func dial(t testing.TB, address string) client { return client{wiretest.Dial(t, address), t} }

func ask[R kmsg.Response](c client, request kmsg.Request) R {
	c.t.Helper()
	return wiretest.Ask[R](c.Client, request)
}

func creation(name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
}

func (c client) tryCreate(name string, partitions int32, settings ...string) kmsg.CreateTopicsResponseTopic {
	c.t.Helper()
	return ask[*kmsg.CreateTopicsResponse](c, creation(name, partitions, settings...)).Topics[0]
}

func (c client) create(name string, partitions int32, settings ...string) [16]byte {
	c.t.Helper()
	made := c.tryCreate(name, partitions, settings...)
	wantCode(c.t, "create "+name, made.ErrorCode, nil)
	return made.TopicID
}

func (c client) deleteTopic(name string) int16 {
	c.t.Helper()
	return ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}}).Topics[0].ErrorCode
}

const topicKind, brokerKind = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker

func alteration(kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: op, Value: &value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

func (c client) tryAlter(kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, settings ...string) int16 {
	c.t.Helper()
	return ask[*kmsg.IncrementalAlterConfigsResponse](c, alteration(kind, name, op, settings...)).Resources[0].ErrorCode
}

// set alters a topic's settings, or with no topic the defaults of every broker.
func (c client) set(topic string, settings ...string) {
	c.t.Helper()
	kind := topicKind
	if topic == "" {
		kind = brokerKind
	}
	wantCode(c.t, "alter", c.tryAlter(kind, topic, kmsg.IncrementalAlterConfigOpSet, settings...), nil)
}

// growToTwo gives a topic a second partition.
func (c client) growToTwo(topic string) int16 {
	request := &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 2}}}
	return ask[*kmsg.CreatePartitionsResponse](c, request).Topics[0].ErrorCode
}

// autoCreate asks for a topic's metadata as a producer does, which creates the topic.
func (c client) autoCreate(version int16, topic string) int16 {
	request := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return ask[*kmsg.MetadataResponse](c, request).Topics[0].ErrorCode
}

func encode(opts record.Options, records ...record.Record) record.Batch {
	batch, err := record.Encode(0, opts, records...)
	if err != nil {
		panic(err)
	}
	return batch
}

func recordsOf(values ...string) (records []record.Record) {
	for _, value := range values {
		records = append(records, record.Record{Value: []byte(value)})
	}
	return records
}

func batchOf(values ...string) record.Batch { return encode(record.Options{}, recordsOf(values...)...) }

func sequenced(id int64, epoch int16, sequence int32, values ...string) record.Batch {
	return encode(record.Options{Producer: &record.Producer{ID: id, Epoch: epoch, BaseSequence: sequence}}, recordsOf(values...)...)
}

func production(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func (c client) produced() kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return wiretest.Receive[*kmsg.ProduceResponse](c.Client, production("", 0, nil)).Topics[0].Partitions[0]
}

func (c client) tryProduce(topic string, partition int32, batch []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	c.Send(production(topic, partition, batch))
	return c.produced()
}

// produce writes to partition 0, and returns the offset.
func (c client) produce(topic string, batch []byte) int64 {
	c.t.Helper()
	answer := c.tryProduce(topic, 0, batch)
	wantCode(c.t, "produce", answer.ErrorCode, nil)
	return answer.BaseOffset
}

// fetching asks for partitions 0, 1 and on, from the given offsets.
func fetching(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MinBytes = 12, -1, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 64<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func (c client) fetch(topic string, offset int64) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.FetchResponse](c, fetching(topic, offset)).Topics[0].Partitions[0]
}

func batchesIn(t testing.TB, data []byte) (batches []record.Batch) {
	t.Helper()
	for len(data) > 0 {
		size, err := record.SizeOf(data)
		must(t, err)
		batches, data = append(batches, data[:size]), data[size:]
	}
	return batches
}

// valuesIn lists records as OFFSET=VALUE.
func valuesIn(t testing.TB, data []byte) (values []string) {
	t.Helper()
	for _, batch := range batchesIn(t, data) {
		for r, err := range batch.Records(0) {
			must(t, err)
			if !batch.Control() {
				values = append(values, fmt.Sprintf("%d=%.20s", r.Offset, r.Value))
			}
		}
	}
	return values
}

// values reads all of partition 0.
func (c client) values(topic string) (values []string) {
	c.t.Helper()
	for offset := c.offset(topic, -2); ; {
		got := c.fetch(topic, offset)
		wantCode(c.t, "fetch", got.ErrorCode, nil)
		batches := batchesIn(c.t, got.RecordBatches)
		if len(batches) == 0 {
			return values
		}
		values, offset = append(values, valuesIn(c.t, got.RecordBatches)...), batches[len(batches)-1].LastOffset()+1
	}
}

func listing(topic string, millis int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 9, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: millis}}},
	}}
}

func (c client) list(topic string, millis int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.ListOffsetsResponse](c, listing(topic, millis)).Topics[0].Partitions[0]
}

func (c client) offset(topic string, millis int64) int64 {
	c.t.Helper()
	found := c.list(topic, millis)
	wantCode(c.t, "list offsets", found.ErrorCode, nil)
	return found.Offset
}

func (c client) deleteBefore(topic string, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.DeleteRecordsResponse](c, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}}).Topics[0].Partitions[0]
}

// metadata asks without creating, and with no names for every topic.
func (c client) metadata(names ...string) []kmsg.MetadataResponseTopic {
	c.t.Helper()
	request := &kmsg.MetadataRequest{Version: 12}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return ask[*kmsg.MetadataResponse](c, request).Topics
}

// isLog picks the calls of a kind on the .log files of topics.
func isLog(op vfs.Op, kind vfs.OpKind) bool {
	return op.Kind == kind && strings.HasSuffix(op.Path, ".log") && !strings.Contains(op.Path, "__kauri")
}

// failOn fails every call of a kind on a path that ends in suffix.
func failOn(disk *vfs.Memory, kind vfs.OpKind, suffix string, err error) {
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			return err
		}
		return nil
	})
}

// failNextSync fails one sync of a topic's .log file.
func (r *rig) failNextSync() {
	var once sync.Once
	r.disk.Intercept(func(op vfs.Op) (err error) {
		if isLog(op, vfs.OpSync) {
			once.Do(func() { err = syscall.EIO })
		}
		return err
	})
}

// holdSyncs blocks the syncs of .log files until release, and tells of each.
func (r *rig) holdSyncs() (held <-chan string, release func()) {
	paths, released := make(chan string, 1000), make(chan struct{})
	r.disk.Intercept(func(op vfs.Op) error {
		if isLog(op, vfs.OpSync) {
			paths <- op.Path
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	r.t.Cleanup(release)
	return paths, release
}
