package importer_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

var clusterID, ordersID, pricesID = metadata.ID{1}, metadata.ID{2}, metadata.ID{3}

// A kafka is the directories of a stopped cluster, /kafka/1 and /kafka/2.
type kafka struct {
	*testing.T
	importer.Config
	disk     *vfs.Memory
	metadata []record.Record
}

// newKafka has orders on both brokers, from offset 1 and led by the first, and prices on the second.
func newKafka(t *testing.T) *kafka {
	k := &kafka{T: t, disk: vfs.NewMemory()}
	k.Config = importer.Config{Sources: []string{"/kafka/1", "/kafka/2"}, DataDir: "/new/data", NodeID: 1, FS: k.disk}
	for id := range int32(2) {
		k.write(fmt.Sprint(id+1), "meta.properties", fmt.Sprintf("#\nversion=1\nnode.id=%d\ncluster.id=%s\n", id+1, clusterID))
		k.write(fmt.Sprint(id+1), ".kafka_cleanshutdown", "{}")
		k.write(fmt.Sprint(id+1), kafkadir.LogStartName, "0\n1\norders 0 1\n")
		k.addFile(settings.Values{
			"node.id": fmt.Sprint(id + 1), "process.roles": "broker,controller", "log.dirs": fmt.Sprint("/kafka/", id+1),
			"controller.listener.names": "CONTROLLER", "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093", "log.retention.hours": "-1",
		})
		k.register(id+1, kafka41, "PLAINTEXT")
	}
	k.topic("orders", ordersID, 1, 2)
	k.topic("prices", pricesID, 2)
	k.set(kraft.OfTopic, "prices", "cleanup.policy", "compact")
	k.record(15, kbin.AppendInt64(make([]byte, 12), 3000))
	k.segment("1/orders-0", ordersID, 0, 3, "a b")
	k.segment("1/orders-0", ordersID, 2, 4, "c d")
	k.segment("2/orders-0", ordersID, 0, 3, "a b")
	k.segment("2/prices-0", pricesID, 0, 0, "p")
	return k
}

func (k *kafka) addFile(values settings.Values) {
	k.Files = append(k.Files, importer.File{Path: fmt.Sprintf("%d.properties", len(k.Files)+1), Values: values})
}

// file returns the server.properties of a node.
func (k *kafka) file(node int) settings.Values { return k.Files[node-1].Values }

// configure puts each name=value in every node's file.
func (k *kafka) configure(pairs ...string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		for i := range k.Files {
			k.file(i + 1)[name] = value
		}
	}
}

// The highest metadata.version of some releases.
const kafka39, kafka41, kafka44 = 21, 27, 33

// register gives a broker one listener on port 9092, which is named after its protocol.
func (k *kafka) register(id int32, release int16, protocol string) {
	number := slices.Index([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol)
	endpoints := slices.Concat([]byte{2}, compact(protocol), compact("kafka.example"), kbin.AppendUint16(nil, 9092), []byte{0, byte(number), 0})
	features := slices.Concat([]byte{2}, compact("metadata.version"), []byte{0, 1}, kbin.AppendInt16(nil, release), []byte{0})
	k.record(0, slices.Concat(kbin.AppendInt32(nil, id), make([]byte, 24), endpoints, features))
}

func compact(text string) []byte { return kbin.AppendCompactString(nil, text) }

func (k *kafka) check(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *kafka) dir(path string) manifest.Dir {
	return manifest.Dir{FS: k.disk, Path: "/kafka/" + path}
}

func (k *kafka) write(path, name, text string) {
	k.check(k.dir(path).Make())
	k.check(k.dir(path).Replace(name, []byte(text)))
	for _, dir := range []string{path, path + "/..", "", ".."} {
		k.check(k.dir(dir).Sync())
	}
}

func (k *kafka) edit(path, name string, change func([]byte) []byte) {
	data, err := k.dir(path).Read(name, 1<<20)
	k.check(err)
	k.write(path, name, string(change(data)))
}

func (k *kafka) record(kind byte, fields []byte) {
	k.metadata = append(k.metadata, record.Record{Value: slices.Concat([]byte{1, kind, 0}, fields, []byte{0})})
	batch, err := record.Encode(0, record.Options{}, k.metadata...)
	k.check(err)
	batch.SetLeaderEpoch(1)
	k.write("1/"+kraft.DirName, firstLog, string(batch))
}

var firstLog = segment.Name(0, segment.LogExt)

// topic has one partition at leader epoch 7, which the first of its ISR leads.
func (k *kafka) topic(name string, id metadata.ID, isr ...int32) {
	k.record(2, kbin.AppendUuid(kbin.AppendCompactString(nil, name), id))
	brokers := kbin.AppendCompactArrayLen(nil, len(isr))
	for _, id := range isr {
		brokers = kbin.AppendInt32(brokers, id)
	}
	k.record(3, slices.Concat(make([]byte, 4), id[:], brokers, brokers, []byte{1, 1}, brokers[1:5], []byte{0, 0, 0, 7, 0, 0, 0, 0}))
}

func (k *kafka) set(kind kraft.ResourceKind, of, name, value string) {
	k.record(4, kbin.AppendCompactString(kbin.AppendCompactString(kbin.AppendCompactString([]byte{byte(kind)}, of), name), value))
}

// segment holds a batch for each word, from years ago.
func (k *kafka) segment(path string, id metadata.ID, base int64, epoch int32, words string) {
	var data []byte
	for i, word := range strings.Fields(words) {
		batch, err := record.Encode(base+int64(i), record.Options{}, record.Record{Key: []byte(word), Value: []byte(word), Timestamp: time.UnixMilli(1e12)})
		k.check(err)
		batch.SetLeaderEpoch(epoch)
		data = append(data, batch...)
	}
	k.write(path, segment.Name(base, segment.LogExt), string(data))
	k.write(path, kafkadir.TopicIDName, "version: 0\ntopic_id: "+id.String())
}

func (k *kafka) run(disk *vfs.Memory) (*importer.Plan, error) {
	config := k.Config
	config.FS = disk
	plan, err := importer.NewPlan(config)
	if err != nil {
		return nil, err
	}
	return plan, plan.Run(k.Context(), func(int64) {})
}

func (k *kafka) mustRun() *importer.Plan {
	k.Helper()
	plan, err := k.run(k.disk)
	k.check(err)
	return plan
}

func (k *kafka) wantRefusal(want string) {
	k.Helper()
	if _, err := k.run(k.disk); err == nil || !strings.Contains(err.Error(), want) {
		k.Errorf("got %v, want an error with %q", err, want)
	}
}

// files returns all that lies below a path.
func (k *kafka) files(path string) map[string]string {
	names, err := k.disk.List(path)
	if err != nil {
		data, err := manifest.Dir{FS: k.disk}.Read(path, 1<<20)
		k.check(err)
		return map[string]string{path: string(data)}
	}
	all := map[string]string{path: ""}
	for _, name := range names {
		maps.Copy(all, k.files(path+"/"+name))
	}
	return all
}
