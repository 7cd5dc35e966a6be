package broker_test

import (
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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

	c := startAndDial(t, broker.Config{DataDir: "/data", FS: disk, Listen: "127.0.0.1:0"})
	goOn := sync.OnceFunc(func() { close(disk.goOn) })
	defer goOn()
	same(t, "the next offset", c.tryProduce("t", plain, batchOf("two")).BaseOffset, 1)
	wantCode(t, "a lost log", c.tryProduce("t", gone, batchOf("two")).ErrorCode, kerr.KafkaStorageError)
	eventually(t, "the epoch is raised above the log's", func() bool { return c.metadata("t")[0].Partitions[ahead].LeaderEpoch == 51 })
	goOn()
	same(t, "the slow log's next offset", c.tryProduce("t", slow, batchOf("two")).BaseOffset, 1)
}

func TestOneTopicsFilesDelayNoOthersFailover(t *testing.T) {
	const partitions = 70 // more than the calls that the file system lets one topic have in progress
	for name, request := range map[string]kmsg.Request{
		"creating": creation("slow", partitions),
		"deleting": &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"slow"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, "broker.session.timeout.ms=3000")
			f.at(1).create("t", 1)
			if name == "deleting" {
				f.at(1).create("slow", partitions)
				for id := int32(2); id <= 3; id++ {
					f.at(id).set("slow", "retention.ms=-1") // which waits until that broker has the logs
				}
			}
			old := f.awaitInSync(1, 3).Leader
			others := []int32{old%3 + 1, (old+1)%3 + 1}
			var blocked sync.WaitGroup
			goOn := make(chan struct{})
			release := sync.OnceFunc(func() { close(goOn) })
			defer release()
			for _, id := range others {
				blocked.Add(1)
				reached := sync.OnceFunc(blocked.Done)
				f.disk(id).Intercept(func(op vfs.Op) error {
					if strings.HasPrefix(op.Path, "/data/slow-") && (name == "deleting" || op.Kind == vfs.OpMkdir) {
						reached()
						<-goOn
					}
					return nil
				})
			}
			admin, answered := f.at(others[0]), make(chan struct{})
			go func() {
				defer close(answered)
				ask[kmsg.Response](admin, request)
			}()
			blocked.Wait()

			f.cutPower(0, old)
			f.awaitInSync(others[1], 2)
			leader := f.awaitInSync(others[0], 2).Leader
			f.at(leader).produce("t", batchOf("after the failover"))
			f.start(old)
			f.awaitInSync(leader, 3)
			select {
			case <-answered:
				t.Error("the request was answered before its files were done")
			default:
			}
			release()
			<-answered
		})
	}
}
