package broker_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/vfs"
)

func TestAProducerGoesOnWithItsSequenceInATopicThatWasMadeAgain(t *testing.T) {
	f := startFleet(t)
	c := f.at(1)
	id := c.newProducerID()
	for sequence := range int32(2) {
		wantCode(t, "create", c.createOn("t", []int32{1, 2, 3}), nil)
		same(t, "the offset", c.produce("t", sequenced(id, 0, sequence, "v")), 0)
		wantCode(t, "delete", c.deleteTopic("t"), nil)
	}
}

func TestNoBatchOvertakesOneThatCameBeforeItsTopic(t *testing.T) {
	r := startRig(t)
	send := func(id int64, sequence int32) error {
		return kerr.ErrorForCode(r.tryProduce("t", 0, sequenced(id, 0, sequence, "v")).ErrorCode)
	}
	retries, givesUp := r.newProducerID(), r.newProducerID()
	same(t, "whether it may be sent again", []bool{kerr.IsRetriable(send(retries, 7)), kerr.IsRetriable(send(givesUp, 7))}, []bool{true, true})
	r.create("t", 1)
	for _, id := range []int64{retries, givesUp} {
		for _, sequence := range []int32{8, 9} {
			if err := send(id, sequence); !kerr.IsRetriable(err) {
				t.Fatalf("sequence %d, which was in flight behind 7: %v", sequence, err)
			}
		}
	}
	must(t, errors.Join(send(retries, 7), send(retries, 8), send(retries, 9), send(givesUp, 8), send(givesUp, 9)))
	same(t, "the end", r.offset("t", -1), 5)
}

func TestATopicIsDeletedWithItsSubfoldersButNotWhatTheirLinksName(t *testing.T) {
	b := brokertest.Start(t, brokertest.Topic("t", 1))
	c := dial(t, b.Addr())
	c.produce("t", batchOf("old"))
	outside, inside := t.TempDir(), filepath.Join(b.Dir(), "t-0")
	must(t, os.MkdirAll(filepath.Join(inside, "saved", "deeper"), 0o700))
	for _, dir := range []string{outside, filepath.Join(inside, "saved", "deeper")} {
		must(t, os.WriteFile(filepath.Join(dir, "notes"), nil, 0o600))
	}
	for _, link := range []string{"link", "saved/link"} {
		must(t, os.Symlink(outside, filepath.Join(inside, link)))
	}

	wantCode(t, "delete", c.deleteTopic("t"), nil)
	_, err := os.Stat(inside)
	wantError(t, err, fs.ErrNotExist)
	_, err = os.Stat(filepath.Join(outside, "notes"))
	must(t, err)
	c.create("t", 1)
	c.produce("t", batchOf("new"))
	same(t, "records", c.values("t"), []string{"0=new"})
}

func TestASubfolderThatCannotBeRemovedDoesNotHinderTheNextTopic(t *testing.T) {
	r := startRigWithTopic(t)
	r.produce("t", batchOf("old"))
	must(t, r.disk.Mkdir("/data/t-0/lost+found"))
	failOn(r.disk, vfs.OpRemove, "lost+found", syscall.EACCES)
	wantCode(t, "delete", r.deleteTopic("t"), nil)
	r.log.want(t, "lost+found")
	r.create("t", 1)
	r.produce("t", batchOf("new"))
	same(t, "records", r.values("t"), []string{"0=new"})
}

// A caselessDisk ignores the case of directories' names, and of those that Stat is given.
type caselessDisk struct{ vfs.FS }

func foldDir(path string) string {
	return filepath.Join(strings.ToLower(filepath.Dir(path)), filepath.Base(path))
}

func (d caselessDisk) Open(path string) (vfs.File, error)   { return d.FS.Open(foldDir(path)) }
func (d caselessDisk) Edit(path string) (vfs.File, error)   { return d.FS.Edit(foldDir(path)) }
func (d caselessDisk) Create(path string) (vfs.File, error) { return d.FS.Create(foldDir(path)) }
func (d caselessDisk) Rename(from, to string) error         { return d.FS.Rename(foldDir(from), foldDir(to)) }
func (d caselessDisk) Remove(path string) error             { return d.FS.Remove(strings.ToLower(path)) }
func (d caselessDisk) Mkdir(path string) error              { return d.FS.Mkdir(strings.ToLower(path)) }
func (d caselessDisk) List(dir string) ([]string, error)    { return d.FS.List(strings.ToLower(dir)) }
func (d caselessDisk) Stat(path string) (vfs.Info, error)   { return d.FS.Stat(strings.ToLower(path)) }
func (d caselessDisk) Space(dir string) (vfs.Space, error)  { return d.FS.Space(strings.ToLower(dir)) }
func (d caselessDisk) SyncDir(dir string) error             { return d.FS.SyncDir(strings.ToLower(dir)) }
func (d caselessDisk) Lock(dir string) (io.Closer, error)   { return d.FS.Lock(strings.ToLower(dir)) }

// createTogether names topics in one request, and returns their errors.
func (c client) createTogether(validateOnly bool, names ...string) (codes []int16) {
	c.t.Helper()
	request := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: validateOnly}
	for _, name := range names {
		request.Topics = append(request.Topics, creation(name, 1, "retention.ms=-1").Topics...)
	}
	for _, answer := range ask[*kmsg.CreateTopicsResponse](c, request).Topics {
		codes = append(codes, answer.ErrorCode)
	}
	return codes
}

func TestNamesThatDifferOnlyInCaseAreRefusedWhereTheDiskIgnoresIt(t *testing.T) {
	c := startAndDial(t, broker.Config{DataDir: "/data", Listen: "127.0.0.1:0", FS: caselessDisk{vfs.NewMemory()}})
	refused := kerr.InvalidTopicException.Code
	for _, validateOnly := range []bool{true, false} {
		same(t, "in one request", c.createTogether(validateOnly, "orders", "Orders"), []int16{0, refused})
	}
	same(t, "later", c.createTogether(false, "ORDERS", "orders"), []int16{refused, kerr.TopicAlreadyExists.Code})
	same(t, "like the broker's own", c.createTogether(false, "__KAURI_metadata", "__Consumer_offsets"), []int16{refused, refused})
	wantCode(t, "delete", c.deleteTopic("orders"), nil)
	c.create("Orders", 1)
	c.produce("Orders", batchOf("v"))
}

func TestNamesThatDifferOnlyInCaseAreRefusedByANodeWithoutTheFirst(t *testing.T) {
	f := startFleet(t)
	f.stop(2)
	f.configs[1].FS = caselessDisk{f.disk(2)}
	f.start(2)
	c := f.at(2)
	wantCode(t, "the first", c.createOn("orders", []int32{1}), nil)
	wantCode(t, "the second", c.createOn("Orders", []int32{1}), kerr.InvalidTopicException)
}

func TestNamesThatDifferOnlyInCaseAreTwoTopicsElsewhere(t *testing.T) {
	r := startRig(t)
	same(t, "errors", r.createTogether(false, "orders", "Orders"), []int16{0, 0})
	same(t, "offsets", []int64{r.produce("orders", batchOf("v")), r.produce("Orders", batchOf("v"))}, []int64{0, 0})
}

func TestATopicWhoseDirectoryLinksToAnothersIsRefused(t *testing.T) {
	b := brokertest.Start(t)
	c, refused := dial(t, b.Addr()), kerr.InvalidTopicException.Code
	if _, err := os.Stat(filepath.Join(b.Dir(), "KAURI.NODE")); err == nil {
		t.Skip("this file system ignores case, so it cannot hold the links")
	}
	for _, link := range []string{"Orders-0", "alias-0"} {
		must(t, os.Symlink("orders-0", filepath.Join(b.Dir(), link)))
	}
	same(t, "in one request", c.createTogether(false, "orders", "Orders"), []int16{0, refused})
	same(t, "later", c.createTogether(false, "Orders", "alias"), []int16{refused, refused})
	c.produce("orders", batchOf("v"))
}

// MirrorMaker only logs a refused creation, and then produces to the topic all the same.
func TestATopicThatWasRefusedWithItsSettingsIsNotMadeWithout(t *testing.T) {
	r := startRig(t)
	refuse := func(request *kmsg.CreateTopicsRequest, want *kerr.Error) {
		t.Helper()
		wantCode(t, "the creation", ask[*kmsg.CreateTopicsResponse](r.client, request).Topics[0].ErrorCode, want)
	}

	refuse(creation("tiered", 1, "retention.ms=-1", "remote.storage.enable=true"), kerr.InvalidConfig)
	wantCode(t, "after a refused setting", r.autoCreate(12, "tiered"), kerr.UnknownTopicOrPartition)
	r.log.want(t, "tiered storage")

	twoReplicas := creation("wide", 1, "retention.ms=-1")
	twoReplicas.Topics[0].ReplicationFactor = 2
	refuse(twoReplicas, kerr.InvalidReplicationFactor)
	wantCode(t, "after a refused replication factor", r.autoCreate(12, "wide"), kerr.UnknownTopicOrPartition)

	dryRun := creation("tried", 1, "remote.storage.enable=true")
	dryRun.ValidateOnly = true
	refuse(dryRun, kerr.InvalidConfig)
	wantCode(t, "after a dry run", r.autoCreate(12, "tried"), nil)

	r.create("tiered", 1)
	wantCode(t, "the deletion", r.deleteTopic("tiered"), nil)
	wantCode(t, "after a creation that was taken", r.autoCreate(12, "tiered"), nil)
}

func TestARefusedTopicIsNotMadeByAnotherNodeNorAfterARestart(t *testing.T) {
	f := startFleet(t)
	wantCode(t, "the creation", f.at(1).tryCreate("tiered", 1, "remote.storage.enable=true").ErrorCode, kerr.InvalidConfig)
	f.stop(1)
	f.start(1)
	for id := int32(1); id <= 3; id++ {
		wantCode(t, "the topic", f.at(id).autoCreate(12, "tiered"), kerr.UnknownTopicOrPartition)
	}
}

func TestBadTopicsCreateNoFile(t *testing.T) {
	r := startRig(t, "max.partitions=5")
	r.create("a.b", 1)
	before, err := r.disk.List("/data")
	must(t, err)
	for _, name := range []string{"..", ".", "a/b", "../x", `a\b`, "", "a\x00", "é", strings.Repeat("x", 250), "a_b"} {
		wantCode(t, name, r.tryCreate(name, 1).ErrorCode, kerr.InvalidTopicException)
		wantCode(t, name, r.autoCreate(1, name), kerr.InvalidTopicException)
	}
	wantCode(t, "ours", r.tryCreate("__kauri_metadata", 1).ErrorCode, kerr.InvalidRequest)
	wantCode(t, "again", r.tryCreate("a.b", 1).ErrorCode, kerr.TopicAlreadyExists)
	wantCode(t, "no partitions", r.tryCreate("t", 0).ErrorCode, kerr.InvalidPartitions)
	wantCode(t, "too many", r.tryCreate("t", 1<<31-1).ErrorCode, kerr.PolicyViolation)
	wantCode(t, "a setting that would not hold", r.tryCreate("t", 1, "remote.storage.enable=true").ErrorCode, kerr.InvalidConfig)
	after, err := r.disk.List("/data")
	must(t, err)
	same(t, "files", after, before)
	root, err := r.disk.List("/")
	must(t, err)
	same(t, "files above", root, []string{"data"})

	same(t, "topics for a null list", len(r.metadata()), 1)
	empty := &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}
	same(t, "topics for an empty list", len(ask[*kmsg.MetadataResponse](r.client, empty).Topics), 0)
}

func TestBothCoordinatorsStartAtTheLimitOfPartitions(t *testing.T) {
	r := startRig(t, "max.partitions=2")
	r.create("t", 2)
	for kind := range int8(2) {
		request := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "k", CoordinatorType: kind}
		wantCode(t, "find", ask[*kmsg.FindCoordinatorResponse](r.client, request).ErrorCode, nil)
	}
}

func TestManyClientsCreateOneTopicAtOnce(t *testing.T) {
	r := startRig(t)
	for round := range 20 {
		name := fmt.Sprint("t", round)
		var clients sync.WaitGroup
		for range 4 {
			c := dial(t, r.broker.Addr())
			clients.Go(func() {
				if code := c.autoCreate(1, name); code != 0 || c.tryProduce(name, 0, batchOf("v")).ErrorCode != 0 {
					t.Errorf("%s: %v", name, kerr.ErrorForCode(code))
				}
			})
		}
		clients.Wait()
		wantCode(t, "delete", r.deleteTopic(name), nil)
		_, err := r.disk.Stat(path.Join("/data", name+"-0"))
		wantError(t, err, fs.ErrNotExist)
	}
	if slices.Contains(strings.Fields(r.log.String()), "level=ERROR") {
		t.Error(r.log.String())
	}
}
