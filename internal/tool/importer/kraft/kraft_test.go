package kraft

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// Kafka 4.1.1 wrote the two files in testdata, during TestMoveInAndBack in interop.
const (
	logName     = "00000000000000000000.log"
	kafkasImage = "00000000000000000057-0000000001.checkpoint"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kafkas(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	check(t, err)
	return data
}

type files map[string][]byte

func (f files) read(t testing.TB) (*Metadata, error) {
	dir := manifest.Dir{FS: vfs.NewMemory(), Path: "/" + DirName}
	check(t, dir.Make())
	for name, data := range f {
		check(t, dir.Replace(name, data))
	}
	return Read(dir)
}

func TestKafkasLogWithAndWithoutItsSnapshot(t *testing.T) {
	log := kafkas(t, logName)
	m, err := files{logName: log}.read(t)
	check(t, err)
	var topics []string
	for _, topic := range m.Topics {
		topics = append(topics, fmt.Sprint(topic.Name, topic.Partitions[0].Complete(), topic.Partitions[0].LeaderEpoch))
	}
	slices.Sort(topics)
	want := []any{
		[]string{"__consumer_offsets[1] 1", "__transaction_state[1] 1", "orders[1] 1", "payments[1] 1", "prices[1] 1"},
		[]string{`the quota for user "alice": producer_byte_rate=1024`},
		"compact", "2000000", int64(1000), int64(80),
	}
	got := []any{topics, m.Others(), m.Settings[Resource{OfTopic, "prices"}]["cleanup.policy"], m.Settings[Resource{OfBroker, ""}]["message.max.bytes"], m.NextProducerID, m.End}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for name, same := range map[string]files{
		"a snapshot":  {logName: log, kafkasImage: kafkas(t, kafkasImage)},
		"a torn tail": {logName: slices.Concat(log, log[:30])},
	} {
		other, err := same.read(t)
		if diff := cmp.Diff(m, other, cmp.AllowUnexported(Metadata{}, batchContents{})); err != nil || diff != "" {
			t.Errorf("with %s: %v\n%s", name, err, diff)
		}
	}
}

func value(kind recordKind, fields ...[]byte) []byte {
	return slices.Concat([]byte{1, byte(kind), 0}, slices.Concat(fields...))
}

func text(s string) []byte { return kbin.AppendCompactString(nil, s) }

func logOf(t testing.TB, values ...[]byte) files {
	var log []byte
	for i, value := range values {
		batch, err := record.Encode(int64(i), record.Options{}, record.Record{Value: value})
		check(t, err)
		log = append(log, batch...)
	}
	return files{logName: log}
}

func TestWhatIsUndoneIsGone(t *testing.T) {
	id := make([]byte, len(metadata.ID{}))
	topic, setting := value(addTopic, text("t"), id), value(setConfig, []byte{2}, text("t"), text("a"), text("b"))
	quota := value(setQuota, []byte{2}, text("user"), []byte{0, 0}, text("rate"), make([]byte, 8))
	for name, values := range map[string][][]byte{
		"a topic and its settings": {topic, setting, value(removeTopic, id)},
		"a setting":                {setting, value(setConfig, []byte{2}, text("t"), text("a"), []byte{0})},
		"an aborted transaction":   {value(beginTransaction), topic, value(abortTransaction), value(beginTransaction), value(endTransaction)},
		"an open transaction":      {value(beginTransaction), topic},
		"a user":                   {userRecord("u"), value(removeUser, text("u"), []byte{1})},
		"an ACL":                   {value(addACL, id, []byte{2, 1, 3, 1, 1, 3, 3}), value(removeACL, id)},
		"a quota":                  {slices.Concat(quota, []byte{0}), slices.Concat(quota, []byte{1})},
		"a token":                  {value(addToken, []byte{1, 1, 1}, make([]byte, 24), text("id")), value(removeToken, text("id"))},
	} {
		m, err := logOf(t, values...).read(t)
		if err != nil || len(m.Topics)+len(m.Settings[Resource{OfTopic, "t"}])+len(m.Others())+len(m.Users)+len(m.ACLs) > 0 {
			t.Errorf("%s: %+v, %v", name, m, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	log, image := kafkas(t, logName), kafkas(t, kafkasImage)
	rotten, second := slices.Clone(log), record.Batch(log).Size()
	rotten[second+record.HeaderSize]++
	for want, f := range map[string]files{
		fmt.Sprint("byte ", second): {logName: rotten},
		"from offset 0 to":          {logName: log[second:]},
		"the snapshot is cut short": {kafkasImage: image[:record.Batch(image).Size()]},
		"from a later Kafka":        logOf(t, []byte{1, byte(addTopic), 1}),
		"type 4 is cut short":       logOf(t, value(setConfig)),
		"no metadata record":        logOf(t, []byte("hello")),
	} {
		if _, err := f.read(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A batch's CRC would keep most changes from the records, so one is fuzzed by itself too.
func FuzzRead(f *testing.F) {
	log := kafkas(f, logName)
	for rest := log; len(rest) > 0; rest = rest[record.Batch(rest).Size():] {
		batch := record.Batch(rest[:record.Batch(rest).Size()])
		for r, err := range batch.Records(0) {
			check(f, err)
			f.Add([]byte(batch), r.Value)
		}
	}
	f.Fuzz(func(t *testing.T, file, value []byte) {
		_, _ = files{logName: file}.read(t)
		_, _ = files{kafkasImage: file}.read(t)
		batch, err := record.Encode(80, record.Options{}, record.Record{Value: value})
		check(t, err)
		if m, err := (files{logName: slices.Concat(log, batch)}).read(t); err == nil {
			for _, topic := range m.Topics {
				check(t, metadata.CheckTopicName(topic.Name))
			}
		}
	})
}
