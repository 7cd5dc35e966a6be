package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func TestPartitionsAreDirectoriesOfIndexedSegments(t *testing.T) {
	b := brokertest.Start(t, brokertest.Topic("first", 3, "segment.bytes=1048576"))
	producer := franz(t, b.Addr(), kgo.DefaultProduceTopic("first"), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	const count = 600
	var before []byte
	firstLog := filepath.Join(b.Dir(), "first-0", "00000000000000000000.log")
	for i := range count {
		must(t, producer.ProduceSync(patient(t), &kgo.Record{Value: fmt.Appendf(nil, "%2000d", i)}).FirstErr())
		if i == 100 {
			var err error
			before, err = os.ReadFile(firstLog)
			must(t, err)
		}
	}
	consumer := franz(t, b.Addr(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"first": {0: kgo.NewOffset().At(555)}}))
	same(t, "the record at 555", strings.TrimSpace(string(poll(t, consumer, 1)[0].Value)), "555")
	b.Stop()

	dirs, err := filepath.Glob(filepath.Join(b.Dir(), "first-*"))
	must(t, err)
	same(t, "directories", dirs, []string{filepath.Join(b.Dir(), "first-0"), filepath.Join(b.Dir(), "first-1"), filepath.Join(b.Dir(), "first-2")})
	logs, err := filepath.Glob(filepath.Join(dirs[0], "*.log"))
	must(t, err)
	same(t, "segments", len(logs), 2)
	for _, path := range logs {
		data, err := os.ReadFile(path)
		must(t, err)
		if path == firstLog {
			same(t, "whether writes only appended", strings.HasPrefix(string(data), string(before)), true)
		}
		base := record.Batch(data).BaseOffset()
		same(t, "name", filepath.Base(path), fmt.Sprintf("%020d.log", base))
		_, err = os.Stat(filepath.Join(dirs[0], segment.Name(base, ".timeindex")))
		must(t, err)
		entries, err := os.ReadFile(filepath.Join(dirs[0], segment.Name(base, ".index")))
		must(t, err)
		sparse := index.View(base, entries)
		if sparse.Len() == 0 || sparse.Len() >= len(batchesIn(t, data)) {
			t.Fatalf("%d index entries", sparse.Len())
		}
		for i := range sparse.Len() {
			same(t, "the batch at an entry", record.Batch(data[sparse.At(i).Position:]).LastOffset(), sparse.At(i).Offset)
		}
	}
}

func TestOrderAndKeysSurviveEveryWayOfSending(t *testing.T) {
	b := brokertest.Start(t, brokertest.Sync())
	for name, opts := range map[string][]kgo.Opt{
		"all":    nil,
		"leader": {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(20)},
		"none":   {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
	} {
		dial(t, b.Addr()).create(name, 4)
		producer := franz(t, b.Addr(), append(opts, kgo.DefaultProduceTopic(name), kgo.ProducerBatchMaxBytes(600))...)
		const count, keys = 3000, 10
		for i := range count {
			r := &kgo.Record{Key: []byte(strconv.Itoa(i % keys)), Value: []byte(strconv.Itoa(i))}
			if i < 50 {
				must(t, producer.ProduceSync(patient(t), r).FirstErr())
			} else {
				producer.Produce(t.Context(), r, nil)
			}
		}
		must(t, producer.Flush(patient(t)))

		last, homes := map[int32]int{}, map[string]int32{}
		for _, r := range poll(t, franz(t, b.Addr(), kgo.ConsumeTopics(name)), count) {
			n, _ := strconv.Atoi(string(r.Value))
			if home, ok := homes[string(r.Key)]; ok && home != r.Partition || r.Offset > 0 && n <= last[r.Partition] {
				t.Fatalf("%s: record %d in partition %d follows %d", name, n, r.Partition, last[r.Partition])
			}
			last[r.Partition], homes[string(r.Key)] = n, r.Partition
		}
		if len(last) < 2 {
			t.Errorf("%s: only %d partitions were used", name, len(last))
		}
	}
}

func TestSeekingWithoutAGroup(t *testing.T) {
	b := brokertest.Start(t, brokertest.Topic("t", 1))
	producer, now := franz(t, b.Addr(), kgo.DefaultProduceTopic("t")), time.Now()
	for minutes := 119; minutes >= 0; minutes-- {
		producer.Produce(t.Context(), &kgo.Record{Timestamp: now.Add(-time.Duration(minutes) * time.Minute)}, nil)
	}
	must(t, producer.Flush(patient(t)))
	for want, from := range map[int64]kgo.Offset{
		0: kgo.NewOffset().AtStart(), 10: kgo.NewOffset().At(10), 59: kgo.NewOffset().AfterMilli(now.Add(-time.Hour).UnixMilli()),
	} {
		consumer := franz(t, b.Addr(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: from}}))
		records := poll(t, consumer, 7)
		same(t, "the first offset", records[0].Offset, want)
		same(t, "the most records of a poll", len(records), 7)
	}
}

func TestEveryCodecAcrossARestart(t *testing.T) {
	b := brokertest.Start(t)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	value := strings.Repeat("apples ", 100)
	for _, codec := range codecs {
		producer := franz(t, b.Addr(), kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(codec))
		must(t, producer.ProduceSync(patient(t), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
		producer.Close()
	}
	b.Restart()
	for i, r := range poll(t, franz(t, b.Addr(), kgo.ConsumeTopics("t")), len(codecs)) {
		same(t, "value", string(r.Value), value)
		same(t, "codec", int(r.Attrs.CompressionType()), i)
	}
}

func TestAnAdminClient(t *testing.T) {
	b := brokertest.Start(t)
	admin, ctx := kadm.NewClient(franz(t, b.Addr())), patient(t)
	_, err := admin.CreateTopic(ctx, 2, -1, map[string]*string{"cleanup.policy": new("compact")}, "t")
	must(t, err)
	grown, err := admin.CreatePartitions(ctx, 3, "t")
	must(t, err)
	must(t, grown.Error())
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("delete")}}, "t")
	must(t, err)
	must(t, altered[0].Err)

	b.Restart()
	admin = kadm.NewClient(franz(t, b.Addr()))
	configs, err := admin.DescribeTopicConfigs(ctx, "t")
	must(t, err)
	got := map[string]string{}
	for _, c := range configs[0].Configs {
		got[c.Key] = c.MaybeValue() + " " + c.Source.String()
	}
	same(t, "policy", got["cleanup.policy"], "compact,delete DYNAMIC_TOPIC_CONFIG")
	same(t, "retention", got["retention.ms"], "604800000 DEFAULT_CONFIG")
	same(t, "flush", got["flush.messages"], "9223372036854775807 DEFAULT_CONFIG")
	dirs, err := admin.DescribeBrokerLogDirs(ctx, 1, nil)
	must(t, err)
	same(t, "partitions", len(dirs[b.Dir()].Topics["t"]), 5)

	_, err = admin.DeleteTopic(ctx, "t")
	must(t, err)
	left, err := filepath.Glob(filepath.Join(b.Dir(), "t-*"))
	must(t, err)
	same(t, "directories left", len(left), 0)
}

func openFiles(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		t.Skip("this system does not list open files:", err)
	}
	return len(entries)
}

// TestMain checks that no goroutine is left.
func TestThreeHundredBrokersAtOnceLeaveNothingBehind(t *testing.T) {
	slow.Test(t)
	const count = 300
	t.Run("warm up", func(t *testing.T) { brokertest.Start(t) }) // the runtime keeps a few files
	before := openFiles(t)
	var all, up sync.WaitGroup
	up.Add(count)
	for i := range count {
		all.Go(func() {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				arrive := sync.OnceFunc(up.Done)
				defer arrive()
				c := dial(t, brokertest.Start(t, brokertest.Topic("t", 1)).Addr())
				c.produce("t", batchOf(strconv.Itoa(i)))
				arrive()
				up.Wait()
				same(t, "records", c.values("t"), []string{"0=" + strconv.Itoa(i)})
			})
		})
	}
	all.Wait()
	if after := openFiles(t); after > before {
		t.Errorf("%d files are open, and %d were", after, before)
	}
}

// compatibilityTable returns the rows under a heading of the page, without backticks.
func compatibilityTable(t *testing.T, heading string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/compatibility.md")
	must(t, err)
	_, section, _ := strings.Cut(strings.ReplaceAll(string(page), "\r", ""), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.SplitSeq(strings.ReplaceAll(section, "`", ""), "\n") {
		if cells, ok := strings.CutPrefix(line, "| "); ok {
			rows = append(rows, strings.Split(strings.TrimSuffix(cells, " |"), " | "))
		}
	}
	if len(rows) < 3 {
		t.Fatalf("the page has no table under %q", heading)
	}
	return rows[2:]
}

func TestCompatibilityListsTheAPIs(t *testing.T) {
	client := wiretest.Dial(t, brokertest.Start(t).Addr())
	var advertised [][]string
	for _, api := range wiretest.Ask[*kmsg.ApiVersionsResponse](client, new(kmsg.ApiVersionsRequest)).ApiKeys {
		versions := fmt.Sprint(api.MinVersion)
		if api.MaxVersion > api.MinVersion {
			versions += fmt.Sprint("-", api.MaxVersion)
		}
		advertised = append(advertised, []string{fmt.Sprint(api.ApiKey), strings.Replace(kmsg.NameForKey(api.ApiKey), "ID", "Id", 1), versions})
	}
	same(t, "the page's APIs", compatibilityTable(t, "APIs"), advertised)
}
