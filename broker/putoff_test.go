package broker_test

import (
	"io"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A slowDisk holds up the opening of one log.
type slowDisk struct {
	vfs.FS
	slow string
	goOn chan struct{}
}

func (d slowDisk) Lock(dir string) (io.Closer, error) {
	if dir == d.slow {
		<-d.goOn
	}
	return d.FS.Lock(dir)
}

func TestAStartDoesNotWaitForManyLogs(t *testing.T) {
	const slow, ahead, gone, plain = 299, 298, 297, 296
	r := startRig(t)
	r.create("t", 300)
	for _, index := range []int32{slow, ahead, gone, plain} {
		wantCode(t, "produce", r.tryProduce("t", index, batchOf("one")).ErrorCode, nil)
	}
	disk := slowDisk{r.disk.Crash(0), "/data/t-299", make(chan struct{})}
	must(t, kafkadir.WriteEpochs(manifest.Dir{FS: disk, Path: "/data/t-298"}, []kafkadir.Epoch{{Number: 50}}))
	removeAll(t, disk, "/data/t-297")

	b, err := broker.StartContext(patient(t), broker.Config{DataDir: "/data", FS: disk, Listen: "127.0.0.1:0"})
	must(t, err)
	defer b.Close()
	goOn := sync.OnceFunc(func() { close(disk.goOn) })
	defer goOn()
	c := dial(t, b.Addr())
	same(t, "the next offset", c.tryProduce("t", plain, batchOf("two")).BaseOffset, 1)
	wantCode(t, "a lost log", c.tryProduce("t", gone, batchOf("two")).ErrorCode, kerr.KafkaStorageError)
	eventually(t, "the epoch is raised above the log's", func() bool { return c.metadata("t")[0].Partitions[ahead].LeaderEpoch == 51 })
	goOn()
	same(t, "the slow log's next offset", c.tryProduce("t", slow, batchOf("two")).BaseOffset, 1)
}
