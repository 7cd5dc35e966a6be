package mirror_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/record"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // the tests mostly wait for the mirror's next pass, and need no core for that
	goleak.VerifyTestMain(m)
}

const patience = 90 * time.Second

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

func says(t testing.TB, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("got %v, want something that says %q", got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

// A side is a client of the source or of the cluster that mirrors it.
type side struct {
	t         testing.TB
	ctx       context.Context
	addresses []string
	login     []kgo.Opt
	*kgo.Client
	admin *kadm.Client
}

func connect(t testing.TB, addresses []string, login ...kgo.Opt) *side {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	s := &side{t: t, ctx: ctx, addresses: addresses, login: login}
	s.Client = s.newClient()
	s.admin = kadm.NewClient(s.Client)
	return s
}

func (s *side) newClient(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(s.addresses...), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RequestTimeoutOverhead(patience), kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, s.login, options)...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// smallInternalTopics keeps the tests from making a hundred partitions each.
var smallInternalTopics = []brokertest.Option{
	brokertest.Setting("offsets.topic.num.partitions", "3"), brokertest.Setting("transaction.state.log.num.partitions", "3"),
}

// A pair is two lone brokers, of which the target does not mirror the source yet.
type pair struct {
	sourceBroker, targetBroker *brokertest.Broker
	source, target             *side
}

// startPair gives both brokers the options.
func startPair(t *testing.T, options ...brokertest.Option) pair {
	slow.Test(t)
	t.Parallel()
	options = slices.Concat(smallInternalTopics, options)
	p := pair{sourceBroker: brokertest.Start(t, options...), targetBroker: brokertest.Start(t, options...)}
	p.source, p.target = connect(t, []string{p.sourceBroker.Addr()}), connect(t, []string{p.targetBroker.Addr()})
	return p
}

func (p pair) start() *mirror.Status {
	p.target.t.Helper()
	return p.target.mustCall(mirror.Request{Start: &mirror.Start{Source: p.source.addresses}}).Status
}

func (s *side) call(request mirror.Request) (*mirror.Response, error) {
	return mirror.Call(s.ctx, s.Client, request)
}

func (s *side) mustCall(request mirror.Request) *mirror.Response {
	s.t.Helper()
	response, err := s.call(request)
	must(s.t, err)
	return response
}

func (s *side) status() *mirror.Status {
	s.t.Helper()
	return s.mustCall(mirror.Request{}).Status
}

// catchUp waits until the copies have all that the source has now.
func (s *side) catchUp() {
	s.t.Helper()
	began := time.Now()
	eventually(s.t, "the mirror catches up", func() bool {
		waited := time.Since(began).Seconds()
		response, err := s.call(mirror.Request{})
		return err == nil && response.Status.WasComplete && response.Status.Seconds <= waited
	})
}

func (s *side) awaitProblem(text string) (status *mirror.Status) {
	s.t.Helper()
	eventually(s.t, "a problem says "+text, func() bool {
		status = s.status()
		return strings.Contains(strings.Join(status.Problems, "\n"), text)
	})
	return status
}

func (s *side) awaitNote(text string) {
	s.t.Helper()
	eventually(s.t, "a note says "+text, func() bool { return strings.Contains(strings.Join(s.status().Notes, "\n"), text) })
}

func (s *side) tryPromote() *mirror.Promotion {
	s.t.Helper()
	return s.mustCall(mirror.Request{Promote: &mirror.Promote{Steady: 100 * time.Millisecond}}).Promotion
}

func (s *side) promote() (promotion *mirror.Promotion) {
	s.t.Helper()
	eventually(s.t, "the promotion", func() bool {
		promotion = s.tryPromote()
		return promotion.Waiting == nil
	})
	return promotion
}

func (s *side) force() *mirror.Promotion {
	s.t.Helper()
	return s.mustCall(mirror.Request{Promote: &mirror.Promote{Force: true}}).Promotion
}

func (s *side) create(topic string, partitions int32, settings ...string) {
	s.t.Helper()
	values := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = &value
	}
	_, err := s.admin.CreateTopic(s.ctx, partitions, -1, values, topic)
	must(s.t, err)
}

func (s *side) deleteTopic(topic string) {
	s.t.Helper()
	_, err := s.admin.DeleteTopic(s.ctx, topic)
	must(s.t, err)
	s.PurgeTopicsFromClient(topic)
}

func (s *side) trySet(topic, name, value string) error {
	s.t.Helper()
	answers, err := s.admin.AlterTopicConfigs(s.ctx, []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(s.t, err)
	return answers[0].Err
}

func (s *side) setDefault(name, value string) {
	s.t.Helper()
	answers, err := s.admin.AlterBrokerConfigs(s.ctx, []kadm.AlterConfig{{Name: name, Value: &value}})
	must(s.t, err)
	must(s.t, answers[0].Err)
}

// settings returns those in force for a topic, or none if it does not exist.
func (s *side) settings(topic string) map[string]string {
	s.t.Helper()
	described, err := s.admin.DescribeTopicConfigs(s.ctx, topic)
	must(s.t, err)
	values := map[string]string{}
	for _, setting := range described[0].Configs {
		values[setting.Key] = setting.MaybeValue()
	}
	return values
}

// produce writes each value to partition 0 as a batch of its own. KEY=VALUE has a key, and KEY= is a tombstone.
func (s *side) produce(topic string, values ...string) {
	s.t.Helper()
	s.produceWith(s.Client, topic, values...)
}

func (s *side) produceWith(client *kgo.Client, topic string, values ...string) {
	s.t.Helper()
	for _, text := range values {
		r := &kgo.Record{Topic: topic, Value: []byte(text)}
		if key, value, keyed := strings.Cut(text, "="); keyed {
			r.Key, r.Value = []byte(key), []byte(value)
		}
		if len(r.Value) == 0 {
			r.Value = nil
		}
		must(s.t, client.ProduceSync(s.ctx, r).FirstErr())
	}
}

// begin writes to some topics in a transaction, and returns what ends that.
func (s *side) begin(id, value string, topics ...string) (end func(commit bool)) {
	s.t.Helper()
	client := s.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(5*time.Minute))
	must(s.t, client.BeginTransaction())
	for _, topic := range topics {
		s.produceWith(client, topic, value)
	}
	return func(commit bool) { must(s.t, client.EndTransaction(s.ctx, kgo.TransactionEndTry(commit))) }
}

func (s *side) tryDeleteBefore(topic string, offset int64) error {
	s.t.Helper()
	answers, err := s.admin.DeleteRecords(s.ctx, kadm.Offsets{topic: {0: {Topic: topic, At: offset}}})
	must(s.t, err)
	return answers.Error()
}

// bounds returns the start and the end of partition 0, or -1 for each that the broker does not say.
func (s *side) bounds(topic string) [2]int64 {
	bounds := [2]int64{-1, -1}
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){s.admin.ListStartOffsets, s.admin.ListEndOffsets} {
		listed, _ := list(s.ctx, topic)
		if o, found := listed.Lookup(topic, 0); found && o.Err == nil {
			bounds[i] = o.Offset
		}
	}
	return bounds
}

// fetch asks a lone broker for partition 0.
func (s *side) fetch(topic string, offset int64) kmsg.FetchResponseTopicPartition {
	s.t.Helper()
	described, err := s.admin.Metadata(s.ctx, topic)
	must(s.t, err)
	request, entry := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	entry.FetchOffset, entry.PartitionMaxBytes = offset, 1<<24
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: described.Topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{entry}}}
	response, err := request.RequestWith(s.ctx, s.SeedBrokers()[0])
	must(s.t, err)
	return response.Topics[0].Partitions[0]
}

// batches returns the bytes of partition 0, from its start to its end.
func (s *side) batches(topic string) (batches []record.Batch) {
	s.t.Helper()
	for bounds := s.bounds(topic); bounds[0] < bounds[1]; {
		got := s.fetch(topic, bounds[0])
		must(s.t, kerr.ErrorForCode(got.ErrorCode))
		for data := got.RecordBatches; len(data) > 0; {
			batch := record.Batch(bytes.Clone(data[:record.Batch(data).Size()]))
			batches, data, bounds[0] = append(batches, batch), data[len(batch):], batch.LastOffset()+1
		}
	}
	return batches
}

// values lists the records of partition 0 as OFFSET:VALUE, those of aborted transactions too.
func (s *side) values(topic string) (values []string) {
	s.t.Helper()
	start := s.bounds(topic)[0]
	for _, batch := range s.batches(topic) {
		for r, err := range batch.Records(0) {
			must(s.t, err)
			if !batch.Control() && r.Offset >= start {
				values = append(values, fmt.Sprintf("%d:%s", r.Offset, r.Value))
			}
		}
	}
	return values
}

// poll returns the values of the next records.
func (s *side) poll(consumer *kgo.Client, count int) (values []string) {
	s.t.Helper()
	for len(values) < count {
		fetches := consumer.PollRecords(s.ctx, count-len(values))
		must(s.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

// committedValues returns the first values that a read_committed consumer gets.
func (s *side) committedValues(topic string, count int) []string {
	s.t.Helper()
	return s.poll(s.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted())), count)
}

func (s *side) commit(group, topic string, offset int64) {
	s.t.Helper()
	must(s.t, s.admin.CommitAllOffsets(s.ctx, group, kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1, Metadata: "note"}}}))
}

// committed returns a group's offset for partition 0, or -1.
func (s *side) committed(group, topic string) int64 {
	offsets, _ := s.admin.FetchOffsets(s.ctx, group)
	if o, found := offsets.Lookup(topic, 0); found {
		return o.At
	}
	return -1
}

func (s *side) awaitCommit(group, topic string, offset int64) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%s has committed %d", group, offset), func() bool { return s.committed(group, topic) == offset })
}
