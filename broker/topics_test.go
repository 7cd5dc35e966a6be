package broker_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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
	if _, err := os.Stat(inside); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the directory is still there: %v", err)
	}
	_, err := os.Stat(filepath.Join(outside, "notes"))
	must(t, err)
	c.create("t", 1)
	c.produce("t", batchOf("new"))
	same(t, "records", c.values("t"), []string{"0=new"})
}

func TestASubfolderThatCannotBeRemovedDoesNotHinderTheNextTopic(t *testing.T) {
	r := startRig(t)
	r.create("t", 1)
	r.produce("t", batchOf("old"))
	must(t, r.disk.Mkdir("/data/t-0/lost+found"))
	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRemove && strings.HasSuffix(op.Path, "lost+found") {
			return syscall.EACCES
		}
		return nil
	})
	wantCode(t, "delete", r.deleteTopic("t"), nil)
	r.wantLogged("lost+found")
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
	b, err := broker.Start(broker.Config{DataDir: "/data", Listen: "127.0.0.1:0", FS: caselessDisk{vfs.NewMemory()}})
	must(t, err)
	defer b.Close()
	c, refused := dial(t, b.Addr()), kerr.InvalidTopicException.Code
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
